"""`run` on the other operations: each flag reaches the library with its meaning."""

import numpy as np
import pytest
import safetensors.torch
import torch
from cli_support import BACKENDS, normal, refusal, relative_error, run, softmax

Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 5)
QKV = {"q": Q, "k": K, "v": V}
KEY = np.arange(6)
TOP_LEFT = np.arange(3)[:, None] - KEY  # position minus key
PER_HEAD = np.array([0.5, 0.25, 1, 2])
KEEP = (normal(3, 6) > 0) | (KEY == 0)


def attention(q=Q, k=K, v=V, scale=8**-0.5, keep=True, bias=0.0, softcap=None, sinks=-np.inf):
    """The output and the LSE."""
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3).astype(np.float64) for x in (k, v))
    scores = scale * q @ k.swapaxes(-1, -2)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    weights = np.where(keep, np.exp(scores + bias), 0)
    total = weights.sum(-1, keepdims=True) + np.exp(sinks)
    return weights / total @ v, np.log(total[..., 0])


def per_sequence(*values):
    return np.reshape(values, (-1, 1, 1, 1))


@pytest.mark.parametrize(
    ("flags", "meaning"),
    [
        ("", {}),
        ("--scale -0.5", {"scale": -0.5}),
        ("--causal --align top_left", {"keep": TOP_LEFT >= 0}),
        ("--causal --align bottom_right", {"keep": TOP_LEFT + 3 >= 0}),
        ("--causal --align 1", {"keep": TOP_LEFT + 1 >= 0}),
        ("--causal --align 2,0", {"keep": TOP_LEFT + per_sequence(2, 0) >= 0}),
        ("--window 1,2 --align top_left", {"keep": (TOP_LEFT <= 1) & (TOP_LEFT >= -2)}),
        ("--window none,1 --align -1", {"keep": TOP_LEFT >= 0}),
        ("--window 0,none --align 0", {"keep": TOP_LEFT <= 0}),
        ("--softcap 0.7", {"softcap": 0.7}),
        ("--kv-lens 2,5", {"keep": per_sequence(2, 5) > KEY}),
        ("--sinks 0.5,0.25,1,2", {"sinks": PER_HEAD[:, None, None]}),
        ("--alibi-slopes heads.npy --align 0", {"bias": -PER_HEAD[:, None, None] * abs(TOP_LEFT)}),
    ],
)
def test_attention_flags(flags, meaning):
    np.save("heads.npy", PER_HEAD)
    out, lse = attention(**meaning)
    assert relative_error(run(f"attention {flags} --lse lse.npy", **QKV), out) < 1e-5
    assert relative_error(np.load("lse.npy"), lse) < 1e-5


@pytest.mark.parametrize(
    "mask",
    [
        KEEP,
        KEEP.astype(np.int64),
        KEEP.astype(np.uint8),
        np.asfortranarray(KEEP.astype(">i2")),
        np.where(KEEP, 0, -np.inf).astype(np.float16),
        np.where(KEEP, 0, np.finfo(np.float64).min),
    ],
    ids=lambda mask: str(mask.dtype),
)
def test_masks_as_people_save_them(mask):
    assert relative_error(run("attention", **QKV, mask=mask), attention(keep=KEEP)[0]) < 1e-5


def test_a_float_mask_of_zeros_and_ones_must_say_what_it_means():
    mask = KEEP.astype(np.float32)
    assert "--mask-kind" in refusal("attention", **QKV, mask=mask)
    for kind, meaning in (("boolean", {"keep": KEEP}), ("additive", {"bias": mask})):
        y = run(f"attention --mask-kind {kind}", **QKV, mask=mask)
        assert relative_error(y, attention(**meaning)[0]) < 1e-5


def test_an_integer_mask_of_other_values_must_say_what_it_means():
    mask = np.where(KEEP, 0, -10000)
    assert "holds -10000" in refusal("attention", **QKV, mask=mask)
    y = run("attention --mask-kind additive", **QKV, mask=mask)
    assert relative_error(y, attention(keep=KEEP)[0]) < 1e-5


def test_a_mask_whose_first_axis_could_be_the_batch():
    square = {"q": Q[:, :2, :2], "k": K, "v": V}
    assert "--key-mask" in refusal("attention", **square, mask=KEEP[:2])
    assert "four axes" in refusal("attention", **square, mask=np.ones((2, 2, 6), bool))


def test_packed_sequences():
    q, k, v = normal(5, 4, 8), normal(9, 2, 8), normal(9, 2, 5)
    y = run("attention --q-starts 0,2,5", q=q, k=k, v=v, kv_starts=np.array([0, 6, 9], np.int32))
    for queries, keys in ((slice(0, 2), slice(0, 6)), (slice(2, 5), slice(6, 9))):
        expected, _ = attention(*(x.swapaxes(0, 1) for x in (q[queries], k[keys], v[keys])))
        assert relative_error(y[queries], expected.swapaxes(0, 1)) < 1e-5


@pytest.mark.parametrize("index", [(0,), (0, 0)])
def test_attention_without_leading_axes(index):
    y = run("attention --lse lse.npy", q=Q[index], k=K[index], v=V[index])
    out, lse = attention()
    assert relative_error(y, out[index]) < 1e-5
    assert relative_error(np.load("lse.npy"), lse[index]) < 1e-5


def test_half_types():
    halves = {name: torch.tensor(x).bfloat16() for name, x in QKV.items()}
    safetensors.torch.save_file(halves, "t.safetensors")
    stored = "attention --q t.safetensors:q --k t.safetensors:k --v t.safetensors:v"
    rounded = {name: x.float().numpy() for name, x in halves.items()}
    y = run(stored)
    assert y.dtype == np.float32
    assert 1e-4 < relative_error(y, attention(**rounded)[0]) < 1e-2
    np.testing.assert_array_equal(run("attention --dtype bf16", **QKV), y)

    y = run("attention --kv-dtype bf16 --backend reference", **QKV)
    assert relative_error(y, attention(Q, rounded["k"], rounded["v"])[0]) < 1e-6
    assert run("attention --dtype f16", **QKV).dtype == np.float16
    assert run("attention --dtype f16 --output-dtype f32", **QKV).dtype == np.float32


def test_fast_precision():
    q, k, v = (normal(1, 2, 512, 64, seed=seed) for seed in range(3))
    y = run("attention --precision fast", q=q, k=k, v=v)
    assert relative_error(y, attention(q, k, v, scale=1 / 8)[0]) < 1e-3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--causal", "bottom_right"),
        ("--causal --align middle", "top_left"),
        ("--window 4", "LEFT,RIGHT"),
        ("--kv-lens 1.5,2", "whole numbers"),
        ("--kv-lens 1,7", "kv_lens"),
        ("--kv-lens 1,,2", "commas"),
        ("--sinks 1,2", "sinks"),
        ("--scale nan", "scale"),
        ("--mask-kind boolean", "needs --mask"),
        ("--q-starts 0,3", "[tokens, heads, dim]"),
        ("--precision rough", "fast"),
        ("--backend cuda", "highway, onednn, reference"),
        ("--target z80", "z80"),
        ("--threads 0", "--threads"),
        ("--seq 4", "--seq"),
    ],
)
def test_bad_flags(flags, words):
    assert words in refusal(f"attention {flags}", **QKV)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gemm(backend):
    a, b, c, bias = normal(2, 7, 3), normal(5, 7), normal(2, 3, 5), normal(5)
    flags = f"--transpose-a --transpose-b --alpha 2 --beta -0.5 --backend {backend}"
    y = run(f"gemm {flags}", a=a, b=b, c=c, bias=bias)
    assert relative_error(y, 2 * a.swapaxes(1, 2) @ b.T - 0.5 * c + bias) < 1e-5


def test_gemm_at_the_edges():
    np.testing.assert_array_equal(run("gemm", a=normal(4, 0), b=normal(0, 4)), np.zeros((4, 4)))
    assert run("gemm", a=normal(0, 3), b=normal(3, 4)).shape == (0, 4)
    assert "[4, 5]" in refusal("gemm", a=normal(2, 3), b=normal(4, 5))
    assert "--c is [2, 2]" in refusal("gemm", a=normal(2, 3), b=normal(3, 5), c=normal(2, 2))
    assert "MiB" in refusal("gemm", a=np.zeros((1 << 23, 0)), b=np.zeros((0, 1 << 23)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_linear(backend):
    x, weight, bias = normal(2, 3, 7), normal(5, 7), normal(5)
    y = run(f"linear --backend {backend}", input=x, weight=weight, bias=bias)
    assert relative_error(y, x @ weight.T + bias) < 1e-5


@pytest.mark.parametrize("backend", BACKENDS)
def test_softmax(backend):
    assert relative_error(run(f"softmax --backend {backend}", input=Q), softmax(Q)) < 1e-5
    y = run(f"softmax --axis -3 --log --backend {backend}", input=Q)
    assert relative_error(y, np.log(softmax(Q, 1))) < 1e-5
