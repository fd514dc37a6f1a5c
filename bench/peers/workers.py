"""Processes that run only when called. In between they are stopped by a signal, so no thread pool
can spin into another library's turn."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    pass


def serve(connection: Connection) -> None:
    # A stopped process would never notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


class Worker:
    """A context manager. The process starts fresh, with none of this one's libraries loaded."""

    def __init__(self, name: str) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._connection, theirs = spawn.Pipe()
        self._process = spawn.Process(target=serve, args=(theirs,), name=name)
        self._process.start()
        theirs.close()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        pid = cast(int, self._process.pid)
        os.kill(pid, signal.SIGCONT)
        try:
            self._connection.send((function, arguments))
            result, failure = self._connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerError(f"the {self._process.name} process died") from None
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if failure:
            raise WorkerError(f"in the {self._process.name} process:\n{failure}")
        return cast(Result, result)
