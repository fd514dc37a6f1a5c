"""Seeded data, and the error measure that the accuracy promise is stated in."""

import numpy as np
import torch

TYPES = [torch.float32, torch.bfloat16, torch.float16]


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def qkv(*shape, dtype=torch.float32):
    return [randn(*shape, seed=seed, dtype=dtype) for seed in (1, 2, 3)]


def as_f64(x):
    if isinstance(x, torch.Tensor):
        return x.detach().double()
    return torch.from_numpy(np.array(x, np.float64))


def relative_error(actual, expected):
    actual, expected = as_f64(actual), as_f64(expected)
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


def assert_close(actual, expected, tolerance=2e-6):
    assert relative_error(actual, expected) <= tolerance


class PlainSelfAttention(torch.nn.Module):
    """The layer as a PyTorch user would write it."""

    def __init__(self, hidden, heads=1):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (torch.nn.Linear(hidden, hidden) for _ in range(3))

    def forward(self, x):
        return layer_from_projections(self, x)


def layer_from_projections(module, x):
    q, k, v = (
        projection(x).unflatten(-1, (module.heads, -1)).transpose(-3, -2)
        for projection in (module.query, module.key, module.value)
    )
    weights = torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1)
    return (weights @ v).transpose(-3, -2).flatten(-2)
