"""There is no backward pass, and no way to lose a gradient without being told."""

import attnkit
import pytest
import torch
from attnkit.torch import SelfAttention
from attnkit.torch import scaled_dot_product_attention as sdpa
from numerics import randn
from torch.autograd import forward_ad

X, W = randn(1, 4, 4, 4), randn(4, 4)


def module_with_weight(w):
    module = SelfAttention(4).requires_grad_(False)
    return torch.func.functional_call(module, {"key.weight": w}, X[0])


# Each makes a result that depends on the [4, 4] tensor w.
USES = {
    "gemm": lambda w: attnkit.gemm(X, w),
    "bias": lambda w: attnkit.gemm(X, W, bias=w[0]),
    "softmax": attnkit.softmax,
    "values": lambda w: attnkit.attention(X, X, w.expand_as(X)),
    "mask": lambda w: attnkit.attention(X, X, X, mask=w),
    "sinks": lambda w: attnkit.attention(X, X, X, sinks=w[0]),
    "lse": lambda w: attnkit.attention(X, X, X, mask=w, return_lse=True)[1],
    "merge": lambda w: attnkit.merge([X[0]], [w])[0],
    "Linear": lambda w: attnkit.Linear(w)(X),
    "SelfAttention": lambda w: attnkit.SelfAttention(W, W, w)(X[0]),
    "sdpa": lambda w: sdpa(W, w, W),
    "sdpa mask": lambda w: sdpa(X, X, X, w),
    "module": module_with_weight,
}


@pytest.mark.parametrize("use", USES)
def test_forward_works_and_backward_raises(use):
    w = W.clone().requires_grad_()
    out = USES[use](w)
    out += 1
    with pytest.raises(NotImplementedError, match="no gradients"):
        torch.autograd.grad(out.sum() + w.sum(), w)
    with torch.no_grad():
        assert not USES[use](w).requires_grad


@pytest.mark.parametrize("use", USES)
def test_forward_mode_raises(use):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no gradients"):
        USES[use](forward_ad.make_dual(W, W))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
@pytest.mark.parametrize("use", ["softmax", "sdpa"])
def test_function_transforms_raise(use, transform):
    with pytest.raises((RuntimeError, TypeError)):
        transform(USES[use])(W)


def test_a_write_in_place_refuses_gradients():
    w = W.clone().requires_grad_()
    cache = attnkit.KVCache(1, 4, 4)
    sequence = cache.add_sequence()
    for write in (
        lambda: attnkit.softmax(w, out=torch.empty(4, 4)),
        lambda: attnkit.softmax(W, out=w),
        lambda: cache.append([sequence], [0, 1], w[None], w[None]),
    ):
        with pytest.raises(ValueError, match="requires a gradient"):
            write()
    assert torch.equal(w, W) and cache.length(sequence) == 0
    with torch.no_grad():
        attnkit.softmax(w, out=w)


def test_autograd_notices_that_out_was_overwritten():
    saved = W.clone()
    loss = (W.clone().requires_grad_() * saved).sum()
    attnkit.softmax(W, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
