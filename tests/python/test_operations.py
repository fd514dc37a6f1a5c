"""Each Python name and option reaches the right part of the library."""

import math

import attnkit
import numpy as np
import pytest
import torch
from numerics import PlainSelfAttention, assert_close, qkv, randn

INF = math.inf
Q, K, V = randn(2, 4, 5, 8, seed=1), randn(2, 2, 9, 8, seed=2), randn(2, 2, 9, 6, seed=3)
KEY, QUERY = torch.arange(9), torch.arange(5)[:, None]
HEAD_VALUES = torch.tensor([0.5, 0.25, 0.125, 1.0])
PER_SEQUENCE = torch.tensor([3, 7])


def scores(scale=8**-0.5):
    return Q.double() @ K.double().repeat_interleave(2, 1).mT * scale


def keeping(visible):
    return scores().masked_fill(~visible, -INF)


@pytest.mark.parametrize(
    ("options", "logits"),
    [
        ({}, scores()),
        (dict.fromkeys(["scale", "align", "window", "mask", "out", "context", "sinks"]), scores()),
        ({"scale": -2}, scores(-2)),
        ({"softcap": np.float32(0.5)}, 0.5 * torch.tanh(scores() / 0.5)),
        ({"causal": True, "align": "top_left"}, keeping(KEY <= QUERY)),
        ({"causal": True, "align": "bottom_right"}, keeping(KEY <= QUERY + 4)),
        ({"causal": True, "align": np.int64(2)}, keeping(KEY <= QUERY + 2)),
        (
            {"causal": True, "align": PER_SEQUENCE},
            keeping(QUERY + PER_SEQUENCE.view(2, 1, 1, 1) >= KEY),
        ),
        ({"window": (1, None), "align": 0}, keeping(KEY >= QUERY - 1)),
        ({"window": [None, 2], "align": 0}, keeping(KEY <= QUERY + 2)),
        ({"mask": KEY % 2 == 0}, keeping(KEY % 2 == 0)),
        ({"mask": randn(4, 1, 9).numpy()}, scores() + randn(4, 1, 9)),
        ({"kv_lens": PER_SEQUENCE.numpy()}, keeping(PER_SEQUENCE.view(2, 1, 1, 1) > KEY)),
        (
            {"alibi_slopes": HEAD_VALUES.tolist(), "align": 0},
            scores() - HEAD_VALUES.view(4, 1, 1) * (QUERY - KEY).abs(),
        ),
        (
            {"sinks": HEAD_VALUES.bfloat16()},
            torch.cat([scores(), HEAD_VALUES.view(4, 1, 1).expand(2, 4, 5, 1)], -1),
        ),
    ],
)
def test_attention_options(options, logits):
    out, lse = attnkit.attention(Q, K, V, return_lse=True, **options)
    assert_close(out, logits.softmax(-1)[..., :9] @ V.double().repeat_interleave(2, 1))
    assert_close(lse, logits.logsumexp(-1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"causal": True}, ValueError, "top_left.*bottom_right"),
        ({"align": "left"}, ValueError, "'left'"),
        ({"align": 1.5}, TypeError, "align"),
        ({"window": 3}, TypeError, "pair"),
        ({"window": (1, 2, 3)}, ValueError, "pair"),
        ({"precision": "quick"}, ValueError, "'exact' or 'fast'"),
        ({"scale": "1"}, TypeError, "scale"),
        ({"scale": INF}, ValueError, "scale"),
        ({"kv_lens": []}, ValueError, "kv_lens"),
        ({"kv_lens": 3}, TypeError, "kv_lens"),
        ({"kv_lens": [1.5, 2]}, TypeError, "kv_lens"),
        ({"kv_lens": [1, 10]}, ValueError, "kv_lens"),
        ({"kv_lens": [1, 2**64]}, ValueError, "64 bits"),
        ({"sinks": [1.0]}, ValueError, "sinks"),
        ({"mask": torch.ones(9, dtype=torch.int64)}, TypeError, "mask is torch.int64"),
        ({"is_causal": True}, TypeError, "no option 'is_causal'"),
        ({"context": "avx2"}, TypeError, "attnkit.Context"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        attnkit.attention(Q, K, V, **options)


@pytest.mark.parametrize("q", [Q[0], Q[0, 0, 0, 0], Q[..., :7], Q[:, :3]])
def test_bad_shapes(q):
    with pytest.raises(ValueError, match=r"\bq\b|heads"):
        attnkit.attention(q, K, V, return_lse=True)


def test_context():
    best = attnkit.Context()
    assert (best.backend, best.target) == ("highway", attnkit.targets()[0])
    assert [t.name for t in attnkit.all_targets() if t.usable] == attnkit.targets()
    context = attnkit.Context(3, attnkit.targets()[-1], "reference")
    assert repr(context) == f"Context(threads=3, target={context.target!r}, backend='reference')"
    # Only f64 sums keep the 1.
    a, b = torch.tensor([[2.0**30, 1, -(2.0**30)]]), torch.ones(3, 1)
    assert attnkit.gemm(a, b, context=context).item() == 1
    for options, message in [
        ({"target": "z80"}, attnkit.targets()[0]),
        ({"backend": "onednn"}, "highway and reference"),
        ({"threads": 0}, "threads"),
        ({"threads": -1}, "threads"),
    ]:
        with pytest.raises(ValueError, match=message):
            attnkit.Context(**options)


def test_gemm():
    a, b, bias, c = randn(3, 1, 4, 5), randn(2, 5, 6, seed=1), randn(6, seed=2), randn(3, 2, 4, 6)
    assert_close(attnkit.gemm(a, b), a @ b)
    out = attnkit.gemm(a, b, alpha=2, beta=0.5, bias=bias, out=c.clone())
    assert_close(out, 2 * a @ b + 0.5 * c + bias)
    with pytest.raises(ValueError, match="out is not given"):
        attnkit.gemm(a, b, beta=1)


def test_softmax():
    assert_close(attnkit.softmax(Q, 1, log=True), Q.log_softmax(1))
    with pytest.raises(ValueError, match="axis"):
        attnkit.softmax(Q, 4)


def test_linear_copies_its_weights():
    weight, bias = randn(3, 8), randn(3, seed=1)
    expected = Q @ weight.T + bias
    linear = attnkit.Linear(weight, bias)
    weight.zero_()
    assert (linear.in_features, linear.out_features) == (8, 3)
    assert_close(linear(Q), expected)
    assert_close(linear(Q[0, 0, 0].numpy()), expected[0, 0, 0])


@pytest.mark.parametrize("prefix", ["block.1", "block.1."])
@pytest.mark.parametrize(
    "names", [("query", "key", "value"), ("q_proj", "k_proj", "v_proj"), ("to_q", "to_k", "to_v")]
)
def test_layer_from_state_dict(names, prefix):
    plain, x = PlainSelfAttention(12, heads=3), randn(2, 7, 12)
    plain.key.bias = None
    tensors = {
        f"block.1.{name}.{part}": tensor
        for name, linear in zip(names, plain.children())
        for part, tensor in linear.state_dict().items()
    }
    layer = attnkit.SelfAttention.from_state_dict(tensors, prefix, heads=3)
    out, lse = layer(x, return_lse=True)
    assert (layer.hidden, layer.heads, lse.shape) == (12, 3, (2, 3, 7))
    assert_close(out, plain(x))
    assert layer(x[0], return_lse=True)[1].shape == (3, 7)
    assert_close(layer(x, causal=True)[:, 3], plain(x[:, :4])[:, 3])
    with pytest.raises(ValueError, match=r"'block'.*'block\.1'"):
        attnkit.SelfAttention.from_state_dict(tensors, "block")


def test_merge():
    shards = [
        attnkit.attention(Q, K[:, :, keys], V[:, :, keys], return_lse=True)
        for keys in (slice(0, 4), slice(4, 4), slice(4, 9))
    ]
    for merged, whole in zip(
        attnkit.merge(*zip(*shards)), attnkit.attention(Q, K, V, return_lse=True)
    ):
        assert_close(merged, whole)
    with pytest.raises(ValueError, match="empty"):
        attnkit.merge([], [])


def one_sequence(q, k, v):
    """Causal attention's output and LSE for [tokens, heads, dim]."""
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    results = attnkit.attention(q, k, v, causal=True, align="bottom_right", return_lse=True)
    return [x[0].transpose(0, 1) for x in results]


def test_varlen():
    q, k, v = qkv(9, 2, 8)
    results = attnkit.attention_varlen(
        q[:5],
        k,
        v,
        [0, 2, 5],
        np.int32([0, 3, 9]),
        causal=True,
        align="bottom_right",
        return_lse=True,
    )
    first, second = one_sequence(q[:2], k[:3], v[:3]), one_sequence(q[2:5], k[3:], v[3:])
    for result, *parts in zip(results, first, second):
        assert_close(result, torch.cat(parts))


def test_paged():
    q, (_, k, v) = randn(2, 2, 8), qkv(3, 2, 4, 8)

    def paged(table):
        options = {"kv_lens": [7], "causal": True, "align": "bottom_right"}
        return attnkit.attention_paged(q, k, v, table, [0, 2], **options)

    keys, values = (x[[2, 0]].transpose(1, 2).flatten(0, 1)[:7] for x in (k, v))
    for table in ([[2, 0, -1]], torch.tensor([[2, 0]]), np.int32([[2, 9, 0]])[:, ::2]):
        assert_close(paged(table), one_sequence(q, keys, values)[0])
    for table in ([[2, 3]], [[2, 2**32]], [[2], [0]], [2, 0]):
        with pytest.raises(ValueError, match="block_table"):
            paged(table)


@pytest.mark.parametrize("dtype", ["f16", "float16", np.float16, np.dtype("f2"), torch.float16])
def test_kv_cache(dtype):
    q, k, v = randn(2, 4, 8), randn(7, 2, 8, seed=1), randn(7, 2, 3, seed=2)
    cache = attnkit.KVCache(3, 2, 8, page_size=4, v_dim=3, dtype=dtype)
    first = cache.add_sequence()
    cache.append([first], [0, 7], k, v)
    second = cache.fork(first)
    cache.truncate(second, 5)
    with pytest.raises(attnkit.CacheFullError):
        cache.append([first], [0, 7], k, v)
    assert (cache.length(first), cache.length(second), cache.free_pages) == (7, 5, 1)
    out = cache.attend([first, second], [0, 1, 2], q, causal=True)
    assert_close(out[:1], one_sequence(q[:1], k.half(), v.half())[0])
    assert_close(out[1:], one_sequence(q[1:], k[:5].half(), v[:5].half())[0])
    cache.free(first)
    with pytest.raises(ValueError, match="sequence"):
        cache.length(first)


def test_kv_cache_refusals():
    with pytest.raises(TypeError, match="float64"):
        attnkit.KVCache(1, 1, 1, dtype=np.float64)
    with pytest.raises(ValueError, match="pages"):
        attnkit.KVCache(-1, 1, 1)
