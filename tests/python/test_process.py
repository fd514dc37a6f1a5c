"""Imports, threads and exit, each in an interpreter of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys, threading
import attnkit, numpy as np
x = np.ones((1, 8, 256, 64), np.float32)
"""

SCRIPTS = {
    "torch is imported only when asked for": """
        attnkit.attention(x, x, x, scale=1)
        assert "torch" not in sys.modules
        attnkit.torch.SelfAttention(4)
        assert "torch" in sys.modules and "transformers" not in sys.modules
    """,
    "the GIL is released": """
        attnkit.attention(x, x, x)
        sys.setswitchinterval(1e6)  # so that only a release lets the other thread in
        gate, passed, out = threading.Lock(), [], np.empty_like(x)
        gate.acquire()
        threading.Thread(target=lambda: passed.append(gate.acquire())).start()
        gate.release()
        for _ in range(2000):
            if not passed:
                attnkit.attention(x, x, x, out=out)
        assert passed
    """,
    "a daemon thread may be in a call at exit": """
        started = threading.Event()
        def forever():
            while True:
                attnkit.softmax(x[0, 0, 0])
                started.set()
        threading.Thread(target=forever, daemon=True).start()
        started.wait()
    """,
    "tensors run on the threads of PyTorch": """
        import torch
        t = torch.from_numpy(x)
        for threads in (1, 3):
            torch.set_num_threads(threads)
            (t + t).sum()
            before = set(os.listdir("/proc/self/task"))
            attnkit.attention(t, t, t)
            with torch.no_grad():
                attnkit.torch.SelfAttention(64)(t[0])
            assert set(os.listdir("/proc/self/task")) == before
            assert attnkit._tensors.default_context().threads == threads
    """,
    "a failed allocation is a MemoryError": """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (2**36, 2**36))
        try:
            attnkit.Linear(np.broadcast_to(np.float32(1), (2**20, 2**20)))
        except MemoryError:
            sys.exit(0)
        sys.exit("no error")
    """,
}


@pytest.mark.parametrize("claim", SCRIPTS)
def test_in_a_new_interpreter(claim):
    script = PRELUDE + textwrap.dedent(SCRIPTS[claim])
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
