"""attnkit.torch.SelfAttention always answers from its present weights."""

import copy
import gc
import pickle

import attnkit
import pytest
import torch
from attnkit import _packed_weights
from attnkit.torch import SelfAttention
from numerics import PlainSelfAttention, assert_close, layer_from_projections, randn
from torch.nn.utils import parametrizations, prune

X = randn(2, 7, 16)


def optimiser_step(module):
    layer_from_projections(module, X).square().sum().backward()
    torch.optim.Adam(module.parameters(), lr=0.1, fused=True).step()


def edit_after_pruning(module):
    prune.l1_unstructured(module.value, "weight", 0.5)
    module.value.weight_orig.data.mul_(2)


def normalise_weight(module):
    parametrizations.weight_norm(module.value)
    module.value.parametrizations.weight.original0.data.mul_(2)


CHANGES = {
    "optimiser": optimiser_step,
    "load": lambda m: m.load_state_dict(PlainSelfAttention(16).state_dict()),
    "assign": lambda m: m.load_state_dict(PlainSelfAttention(16).state_dict(), assign=True),
    "one element through .data": lambda m: m.key.weight.data[-1, -1].add_(1),
    "bias through NumPy": lambda m: m.value.bias.detach().numpy().fill(1),
    "new .data": lambda m: setattr(m.query.weight, "data", randn(16, 16)),
    "transposed .data": lambda m: setattr(m.key.weight, "data", m.key.weight.data.T),
    "no bias": lambda m: setattr(m.value, "bias", None),
    "rounded by .to()": lambda m: m.to(torch.bfloat16).to(torch.float32),
    "heads": lambda m: setattr(m, "heads", 4),
    "hook": lambda m: m.key.register_forward_hook(lambda _, inputs, out: out * 2),
    "wrapped": lambda m: setattr(m, "key", torch.nn.Sequential(m.key, torch.nn.Tanh())),
    "pruned": edit_after_pruning,
    "parametrised": normalise_weight,
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_weights_is_noticed(change, mode):
    module = SelfAttention(16)
    with mode():
        before = module(X)
    CHANGES[change](module)
    with mode():
        after = module(X)
    assert not torch.equal(before, after)
    assert_close(after, layer_from_projections(module, X))


@torch.no_grad()
def test_a_change_is_noticed_in_any_threads_share():
    module, x = SelfAttention(512), randn(1, 2, 512)
    for row in (0, 255, 256, 511):
        module(x)
        module.value.weight.data[row, row] += 1
        assert_close(module(x), layer_from_projections(module, x))


@pytest.mark.parametrize("heads", [1, 4])
def test_loads_the_plain_modules_state_dict(heads):
    plain, module = PlainSelfAttention(16, heads), SelfAttention(16, heads)
    module.load_state_dict(plain.state_dict())
    assert list(module.state_dict()) == list(plain.state_dict())
    assert_close(module(X), plain(X))
    assert_close(module(X[0], torch.arange(7) < 3)[:3], plain(X[0, :3]))
    assert_close(module(X, causal=True)[:, 2], plain(X[:, :3])[:, 2])
    half = module.bfloat16()(X.bfloat16())
    assert half.dtype == torch.bfloat16
    assert_close(half, plain(X), 2e-2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(clone):
    module = SelfAttention(16)
    before = module(X)
    other = clone(module)
    other.value.weight.data.neg_()
    assert_close(other(X), layer_from_projections(other, X))
    assert torch.equal(module(X), before)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_weights_are_packed_once_and_freed_with_the_module(monkeypatch, mode):
    packings, pack = [], attnkit._native.SelfAttention
    monkeypatch.setattr(
        attnkit._native, "SelfAttention", lambda *a, **k: packings.append(1) or pack(*a, **k)
    )
    gc.collect()
    entries = len(_packed_weights._packed)
    module = SelfAttention(16)
    with mode():
        for _ in range(3):
            module(X)
    assert (len(packings), len(_packed_weights._packed)) == (1, entries + 1)
    del module
    gc.collect()
    assert len(_packed_weights._packed) == entries
