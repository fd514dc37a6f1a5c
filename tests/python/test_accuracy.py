"""The accuracy promises, on every type and usable target. `pytest -rP` shows each error."""

import copy
import functools

import attnkit
import pytest
import torch
import transformers
from numerics import TYPES, PlainSelfAttention, qkv, randn, relative_error
from pretrained import BERT, GPT2, MINILM, PROSE, SENTENCES, large, load, tokenize
from torch.nn import functional

CONTEXTS = [attnkit.Context(target=target) for target in attnkit.targets()]
EXACT_FLOOR = 5e-7
FAST_BOUND = 1e-3
every_type = pytest.mark.parametrize("dtype", TYPES, ids=str)


def assert_within(bound, expected, ours):
    errors = {c.target: relative_error(ours(context=c), expected) for c in CONTEXTS}
    print(f"bound {bound:.2e}:", *(f"{target} {error:.2e}" for target, error in errors.items()))
    assert all(error <= bound for error in errors.values()), (bound, errors)


def assert_as_good_as_pytorch(ours, theirs, *inputs):
    with torch.no_grad():
        expected = theirs(*(copy.deepcopy(x).double() for x in inputs))
        bound = max(2 * relative_error(theirs(*inputs), expected), EXACT_FLOOR)
        assert_within(bound, expected, functools.partial(ours, *inputs))


@every_type
@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "q_len", "kv_len", "dim", "causal"),
    [
        (2, 2, 200, 200, 64, False),
        (4, 1, 300, 300, 128, True),
        (1, 1, 40, 16384, 64, False),
        (1, 1, 130, 260, 1024, False),
        (8, 2, 1, 16384, 128, False),
        (8, 8, 1, 300, 64, False),
        (4, 1, 3, 2048, 576, False),
        (2, 2, 100, 500, 256, False),
        (71, 1, 1, 512, 64, False),
        (32, 1, 2, 1000, 32, False),
        (96, 2, 1, 3000, 128, False),
        (64, 4, 3, 200, 256, False),
    ],
)
def test_attention(heads, kv_heads, q_len, kv_len, dim, causal, spread, dtype):
    _, k, v = qkv(1, kv_heads, kv_len, dim, dtype=dtype)
    assert_as_good_as_pytorch(
        functools.partial(attnkit.attention, causal=causal),
        functools.partial(
            functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=True
        ),
        spread * randn(1, heads, q_len, dim, dtype=dtype),
        k,
        v + 1 if spread == 1 else v,  # values with a mean, whose rounding errors do not cancel
    )


@pytest.mark.parametrize("dim", [32, 64, 128, 192])
@pytest.mark.parametrize("length", [4, 8, 11, 12])
def test_short_sequences_with_very_sharp_scores(length, dim):
    q, k, v = qkv(16, 16, length, dim)
    assert_as_good_as_pytorch(
        attnkit.attention, functional.scaled_dot_product_attention, 30 * q, k, v
    )


PRODUCTS = [(1, 4096, 512), (8, 4096, 256), (130, 768, 200), (64, 8192, 64), (9, 50001, 7)]


@every_type
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), PRODUCTS)
def test_gemm(m, k, n, transposed, dtype):
    b = randn(n, k, seed=1, dtype=dtype).T
    assert_as_good_as_pytorch(
        attnkit.gemm, torch.matmul, randn(m, k, dtype=dtype), b if transposed else b.contiguous()
    )


@every_type
@pytest.mark.parametrize(("m", "k", "n"), PRODUCTS)
def test_linear(m, k, n, dtype):
    assert_as_good_as_pytorch(
        lambda x, weight, bias, context: attnkit.Linear(weight, bias, context=context)(x),
        functional.linear,
        randn(m, k, dtype=dtype),
        randn(n, k, seed=1, dtype=dtype) / 8,
        randn(n, seed=2, dtype=dtype),
    )


@every_type
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("spread", [1, 20])
@pytest.mark.parametrize(("shape", "axis"), [((200, 77), -1), ((4, 150000), -1), ((5000, 40), 0)])
def test_softmax(shape, axis, spread, log, dtype):
    assert_as_good_as_pytorch(
        functools.partial(attnkit.softmax, axis=axis, log=log),
        functools.partial(torch.log_softmax if log else torch.softmax, dim=axis),
        spread * randn(*shape, dtype=dtype),
    )


def layer(module, x, context, **options):
    packed = attnkit.SelfAttention.from_state_dict(
        module.state_dict(), heads=module.heads, context=context
    )
    return packed(x, **options)


@every_type
@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize(("seq", "hidden", "heads"), [(100, 768, 1), (600, 128, 1), (100, 384, 12)])
def test_layer(seq, hidden, heads, spread, dtype):
    module = PlainSelfAttention(hidden, heads).to(dtype)
    x = spread * randn(1, seq, hidden, dtype=dtype)
    assert_as_good_as_pytorch(layer, lambda module, x: module(x), module, x)


def assert_fast_attention_is_close(q, k, v, causal, scale=None):
    theirs = functools.partial(
        functional.scaled_dot_product_attention, is_causal=causal, scale=scale
    )
    expected = theirs(q.double(), k.double(), v.double())
    wide = q.dtype == torch.float32
    bound = FAST_BOUND if wide else 2 * relative_error(theirs(q, k, v), expected)
    options = {"causal": causal, "scale": scale, "precision": "fast"}
    assert_within(bound, expected, functools.partial(attnkit.attention, q, k, v, **options))


@every_type
@pytest.mark.parametrize("outliers", ["", "q", "k", "v", "qkv"])
@pytest.mark.parametrize(("length", "dim", "causal"), [(512, 64, False), (640, 128, True)])
def test_fast_attention(length, dim, causal, outliers, dtype):
    inputs = dict(zip("qkv", qkv(1, 2, length, dim, dtype=dtype)))
    for name in outliers:
        inputs[name][..., [3, 17, 40]] *= 20
    assert_fast_attention_is_close(*inputs.values(), causal)


@pytest.mark.parametrize("heads", [1, 4])
@torch.no_grad()
def test_fast_layer(heads):
    module, x = PlainSelfAttention(256, heads), 2 * randn(1, 512, 256)
    ours = functools.partial(layer, module, x, precision="fast")
    assert_within(FAST_BOUND, copy.deepcopy(module).double()(x.double()), ours)


@every_type
@pytest.mark.parametrize("name", [MINILM, large(BERT), large(GPT2)])
@torch.no_grad()
def test_fast_attention_on_a_models_own_inputs(name, dtype, attention_calls):
    model = load(name, "attnkit")
    model(**tokenize(name, [PROSE], truncation=True, max_length=512))
    assert len(attention_calls) == model.config.num_hidden_layers
    for *inputs, options in attention_calls:
        inputs = (x.to(dtype) for x in inputs)
        assert_fast_attention_is_close(*inputs, options["causal"], options["scale"])


@torch.no_grad()
def test_fast_embeddings(attention_calls):
    batch = tokenize(MINILM, [*SENTENCES, PROSE], truncation=True, max_length=512)
    exact, fast = (
        (load(MINILM, name)(**batch)[0].double() * batch.attention_mask[..., None]).sum(1)
        for name in ("attnkit", "attnkit_fast")
    )
    assert attention_calls[-1][-1]["precision"] == "fast"
    cosine = functional.cosine_similarity(exact, fast).min()
    print(f"1 - cosine: {1 - cosine:.2e}")
    assert cosine >= 0.9999


@pytest.mark.full
@torch.no_grad()
def test_fast_perplexity():
    tokens = tokenize(GPT2, [PROSE], truncation=True, max_length=1024).input_ids
    exact, fast = (
        load(GPT2, name, transformers.AutoModelForCausalLM)(tokens, labels=tokens).loss.exp()
        for name in ("attnkit", "attnkit_fast")
    )
    print(f"perplexity: exact {exact:.5f}, fast {fast:.5f}")
    assert abs(fast / exact - 1) < 1e-3
