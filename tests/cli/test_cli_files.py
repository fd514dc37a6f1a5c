"""Files as people really have them, and outputs that are whole or absent."""

import io
import os
import resource
import signal
import stat
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cli_support import call, command, layer_weights, normal, raw_safetensors, refusal, run
from numpy.lib.format import write_array
from safetensors.numpy import save, save_file

X = normal(3, 4, 5)
SOFTMAX = "run softmax --output"


def npy(array, version=None):
    stream = io.BytesIO()
    write_array(stream, array, version)
    return stream.getvalue()


def raw_npy(shape, descr="<f4"):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4)


def npz():
    stream = io.BytesIO()
    np.savez(stream, **layer_weights())
    return stream.getvalue()


def one_tensor(**changes):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes
    return raw_safetensors({"w": entry}, bytes(4))


SAME_ARRAY = {
    "transposed": npy(np.asfortranarray(X)),
    "float64": npy(X.astype(np.float64)),
    "big-endian": npy(X.astype(">f4")),
    "all three": npy(np.asfortranarray(X.astype(">f8"))),
    "format 2.0": npy(X, (2, 0)),
    "format 3.0": npy(X, (3, 0)),
    "safetensors": save({"x": X}),
}


@pytest.mark.parametrize("form", SAME_ARRAY)
def test_every_form_of_an_array_gives_the_same_bits(form):
    Path("other").write_bytes(SAME_ARRAY[form])
    np.testing.assert_array_equal(run("softmax --input other"), run("softmax", input=X))


BAD_ARRAYS = {
    "cut off": npy(X)[:-1],
    "its header ends": npy(X)[:40],
    "after its array": npy(X) + npy(X),
    "ends at byte 4000000000": raw_npy((10**6, 10**6)),
    "limit": raw_npy((2**40, 2**40)),
    "negative": raw_npy((-1, -1)),
    "9 axes": raw_npy((1,) * 9),
    "expected a size": raw_npy((2**64,)),
    r"\u001b[2J": raw_npy((1,), "\x1b[2J"),
    "bfloat16": raw_npy((2,), "<V2"),
    '"<c8"': npy(X.astype(np.complex64)),
    "pickled": npy(np.array([None])),
    "records": npy(np.zeros(2, "f4,f4")),
    "too large for f32": npy(np.array([1e300])),
    "FILE.safetensors:NAME": save({"a": X, "b": X}),
    ".npz": npz(),
    "no known format": b"1,2,3\n",
}


@pytest.mark.parametrize("words", BAD_ARRAYS)
def test_a_bad_array(words):
    Path("bad").write_bytes(BAD_ARRAYS[words])
    message = refusal("softmax --input bad")
    assert words in message
    assert '"bad"' in message


BAD_WEIGHTS = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    ".npz archive": npz(),
    "holds one array": npy(X),
    "empty": b"",
    "web page": b"<!doctype html>\n<html>",
    "GGUF": b"GGUF\3\0\0\0" + bytes(16),
    "Download or save it again": save(layer_weights())[:-5],
    "its header ends": save(layer_weights())[:50],
    f"ends at byte {2**50 + 8}": struct.pack("<Q", 2**50) + b"{}",
    'tensor "w" in "bad" is damaged: F32 [1000, 1000]': one_tensor(shape=[1000, 1000]),
    "past the limit": one_tensor(shape=[2**62, 4]),
    "non-negative": one_tensor(shape=[-1]),
    "in that order": one_tensor(data_offsets=[4, 0]),
    'tensor "w" ends at byte': one_tensor(data_offsets=[0, 2**63 - 1]),
    "no dtype": one_tensor(dtype=4),
    "not valid JSON": struct.pack("<Q", 2) + b"{[",
    '"a" in': struct.pack("<Q", 400_006) + b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}",
    "the limit is 16 MiB": raw_safetensors({}, padding=1 << 24),
}


@pytest.mark.parametrize("words", BAD_WEIGHTS)
def test_bad_weights(words):
    Path("bad").write_bytes(BAD_WEIGHTS[words])
    assert words in refusal("self-attention --weights bad", input=X)


def test_paths_that_hold_no_array():
    os.mkfifo("pipe")
    save_file({"a": X}, "t.safetensors")
    assert "No such file" in refusal("softmax --input absent.npy")
    assert "folder" in refusal("softmax --input .")
    assert "pipe" in refusal("softmax --input pipe")
    assert 'no tensor "b". It holds 1 tensor: "a"' in refusal("softmax --input t.safetensors:b")
    assert "empty" in call(command(["run", "softmax", "--input", "", "--output", "y"]), 2).stderr


def test_a_huge_checkpoint_is_mapped_and_not_read():
    size = 1 << 36
    header = {
        "x": {"dtype": "F32", "shape": X.shape, "data_offsets": [0, X.nbytes]},
        "rest": {"dtype": "U8", "shape": [size], "data_offsets": [X.nbytes, X.nbytes + size]},
    }
    path = Path("t.safetensors")
    os.truncate(path, path.write_bytes(raw_safetensors(header, X.tobytes())) + size)
    line = command(f"{SOFTMAX} mapped.npy --input t.safetensors:x --threads 1")
    call(line, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 28, 1 << 28)))
    path.unlink()
    np.testing.assert_array_equal(np.load("mapped.npy"), run("softmax", input=X))


@pytest.mark.parametrize("exists", [True, False])
def test_an_output_link_is_followed(exists):
    os.mkdir("results")
    if exists:
        Path("results/real.npy").write_text("old")
    os.symlink("results/real.npy", "y.npy")
    assert run("softmax", input=X).shape == X.shape
    assert Path("y.npy").is_symlink()
    assert os.listdir("results") == ["real.npy"]


def test_an_output_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        call(command(f"{SOFTMAX} pipe", input=X))
        received = np.load(io.BytesIO(reader.read()))
    assert Path("pipe").is_fifo()
    np.testing.assert_array_equal(received, run("softmax", input=X))


def test_permissions_are_kept():
    call(command(f"{SOFTMAX} y.npy", input=X), umask=0o027)
    assert stat.S_IMODE(os.stat("y.npy").st_mode) == 0o640
    os.chmod("y.npy", 0o604)
    run("softmax", input=X)
    assert stat.S_IMODE(os.stat("y.npy").st_mode) == 0o604


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("./x.npy", "is an input"),
        ("soft", "is an input"),
        ("hard", "is an input"),
        (".", "Is a directory"),
        ("absent/y.npy", "No such file"),
        ("loop", "symbolic links"),
        ("y.npy --lse ./y.npy", "both name"),
        ("y.npy --lse absent/lse.npy", "No such file"),
    ],
)
def test_outputs_that_are_refused(output, words):
    np.save("x.npy", X)
    os.symlink("x.npy", "soft")
    os.link("x.npy", "hard")
    os.symlink("loop", "loop")
    line = command(f"run attention --q x.npy --k x.npy --v x.npy --output {output}")
    assert words in call(line, 2).stderr
    assert sorted(os.listdir()) == ["hard", "loop", "soft", "x.npy"]
    np.testing.assert_array_equal(np.load("x.npy"), X)


def limit_file_size():
    """Makes a write fail part of the way through, as a full disk does."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def test_a_failed_write_leaves_the_old_output():
    Path("y.npy").write_text("old")
    result = call(command(f"{SOFTMAX} y.npy", input=X), 2, preexec_fn=limit_file_size)
    assert 'cannot write "y.npy"' in result.stderr
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["input.npy", "y.npy"]


def test_a_failed_write_to_standard_output_is_an_error():
    with open("info.json", "w") as file:
        line = command("info --json")
        assert subprocess.run(line, stdout=file, preexec_fn=limit_file_size).returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_old_output(number):
    Path("y.npy").write_text("old")
    x = normal(1 << 15, 64)  # minutes of work for the reference
    line = command("run attention --backend reference --output y.npy --lse l.npy", q=x, k=x, v=x)
    before = sorted(os.listdir())
    with subprocess.Popen(line, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as child:
        while len(os.listdir()) < len(before) + 2 and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(number)
    assert child.returncode == -number
    assert (Path("y.npy").read_text(), sorted(os.listdir())) == ("old", before)
