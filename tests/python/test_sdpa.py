"""attnkit.torch.scaled_dot_product_attention beside PyTorch's, and both operators under tracing."""

import attnkit
import pytest
import torch
from attnkit.torch import SelfAttention
from attnkit.torch import scaled_dot_product_attention as sdpa
from numerics import assert_close, qkv, randn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.7},
        {"attn_mask": randn(5, 7)},
        {"attn_mask": randn(1, 7) > 0},
        {"attn_mask": torch.arange(5)[:, None].expand(5, 7) < 4},
    ],
)
@pytest.mark.parametrize(
    ("q_axes", "k_axes", "v_axes", "grouped"),
    [
        ((), (), (), False),
        ((3,), (3,), (3,), False),
        ((2, 4), (2, 4), (2, 4), False),
        ((2, 4), (1, 1), (4,), False),
        ((1,), (2, 4), (2, 1), False),
        ((2, 3, 4), (2, 3, 4), (2, 3, 4), False),
        ((2, 1, 4), (3, 1), (), False),
        ((4,), (2,), (2,), True),
        ((2, 4), (2, 2), (2, 2), True),
        ((2, 6), (1, 2), (2, 3), True),
        ((2, 3, 4), (2, 3, 2), (2, 3, 2), True),
    ],
)
def test_matches_pytorch(q_axes, k_axes, v_axes, grouped, options):
    inputs = randn(*q_axes, 5, 8, seed=1), randn(*k_axes, 7, 8, seed=2), randn(*v_axes, 7, 6)
    options = {**options, "enable_gqa": grouped}
    assert_close(sdpa(*inputs, **options), torch_sdpa(*inputs, **options))


@pytest.mark.parametrize("mask_axes", [(4,), (3, 1), (2, 1, 4), (1, 1, 1), (2, 3, 4)])
def test_masks_broadcast_over_five_axes(mask_axes):
    inputs = (*qkv(2, 3, 4, 5, 8), randn(*mask_axes, 5, 5))
    assert_close(sdpa(*inputs), torch_sdpa(*inputs))


def test_causal_bias_objects():
    q, k, v = qkv(1, 2, 7, 8)
    inputs = q[:, :, :3], k, v, causal_lower_right(3, 7)
    assert_close(sdpa(*inputs), torch_sdpa(*inputs))


def test_heads_rejoin_without_a_copy():
    q, k, v = (x.transpose(1, 2) for x in qkv(2, 5, 4, 8))
    assert sdpa(q, k, v).transpose(1, 2).is_contiguous()


def test_autocast():
    inputs = qkv(1, 2, 5, 8)
    with torch.autocast("cpu"):
        out, expected = sdpa(*inputs), torch_sdpa(*inputs)
    assert out.dtype == expected.dtype == torch.bfloat16
    assert_close(out, expected, 1e-2)


def test_refusals():
    q, k, v = qkv(1, 4, 5, 8)
    with pytest.raises(ValueError, match="dropout"):
        sdpa(q, k, v, dropout_p=0.1)
    with pytest.raises(ValueError, match="enable_gqa"):
        sdpa(q, k[:, :2], v[:, :2])
    with pytest.raises(ValueError, match="at least 2 axes"):
        sdpa(q[0, 0, 0], k, v)
    with pytest.raises(TypeError, match="float64"):
        sdpa(q.double(), k.double(), v.double())
    with pytest.raises(TypeError, match="torch tensors"):
        sdpa(q.numpy(), k, v)


def test_meta_tensors_give_shapes_and_never_results():
    with torch.device("meta"):
        module, x = SelfAttention(8), torch.empty(2, 5, 8)
    assert sdpa(module(x), x, x).is_meta
    with pytest.raises(TypeError, match="meta"):
        module(randn(2, 5, 8))
    with pytest.raises(TypeError, match="meta"):
        sdpa(randn(2, 5, 8), module(x), x)


def test_opcheck():
    q, k, v = (x.transpose(1, 2) for x in qkv(2, 5, 4, 8))
    options = (0.5, True, 0, 2, 3.0, "exact")
    weights, biases = qkv(8, 8), (randn(8), None, randn(8))
    for operator, (first, *others) in [
        (torch.ops.attnkit.attention, (q, k, v, None, None, *options)),
        (torch.ops.attnkit.attention, (q, k, v[..., :3], randn(5, 5), randn(4), *options)),
        (torch.ops.attnkit.self_attention, (q[0], *weights, *biases, None, 2, True, "exact")),
    ]:
        results = torch.library.opcheck(operator, (first, *others))
        assert set(results.values()) == {"SUCCESS"}
        needs_gradient = (first.clone().requires_grad_(), *others)
        torch.library.opcheck(operator, needs_gradient, test_utils="test_autograd_registration")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = SelfAttention(8)

    def forward(self, x):
        heads = self.layer(x).unflatten(-1, (2, 4)).transpose(1, 2)
        return sdpa(heads, heads[:, :1], heads[:, :1], is_causal=True) * 2


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compile(backend):
    block = Block()
    compiled = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    for x in (randn(2, 5, 8), randn(3, 9, 8)):
        block.layer.value.weight.data.add_(0.1)
        assert_close(compiled(x), block(x))
    with pytest.raises(NotImplementedError, match="no gradients"):
        compiled(x).sum().backward()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "trace",
    [
        jit_trace,
        lambda module, x: make_fx(module)(x),
        lambda module, x: torch.export.export(module, (x,)).module(),
    ],
)
@torch.no_grad()
def test_tracers_record_the_operators(trace):
    block, other = Block(), randn(2, 5, 8, seed=1)
    assert_close(trace(block, randn(2, 5, 8))(other), block(other))


@pytest.mark.filterwarnings("ignore")
def test_the_plain_functions_are_never_traced_into_nothing():
    def function(x):
        return attnkit.softmax(x * 2) + 1

    x = randn(3, 4)
    for trace in (jit_trace, lambda function, x: make_fx(function)(x)):
        with pytest.raises(RuntimeError, match="cannot be traced"):
            trace(function, x)
    assert_close(torch.compile(function, backend="aot_eager")(x), function(x))
