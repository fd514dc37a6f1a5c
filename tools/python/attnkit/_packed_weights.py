"""Packed copies of live torch parameters.

Writes through `.data` or NumPy bump no version counter, so nothing short of the bytes says whether
a packed copy is current. Each call compares them with a snapshot, at the speed of memory. The
copies are kept here, not in the module, which therefore copies and pickles like any other.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

from . import _native, _tensors

Weights = tuple[Tensor, Tensor, Tensor]
Biases = tuple[Tensor | None, Tensor | None, Tensor | None]


@dataclass(frozen=True)
class Packed:
    layer: _native.SelfAttention
    context: _native.Context
    snapshots: tuple[Tensor | None, ...]


# By the query weight's storage, whose end frees the entry, and then by its offset there.
_packed: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[int, Packed]] = (
    weakref.WeakKeyDictionary()
)


def snapshot_of(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().clone(memory_format=torch.contiguous_format)


def is_unchanged(tensor: Tensor | None, snapshot: Tensor | None) -> bool:
    if tensor is None or snapshot is None:
        return tensor is snapshot
    if not tensor.is_cpu or tensor.dtype != snapshot.dtype or tensor.shape != snapshot.shape:
        return False
    dense = tensor.resolve_neg().contiguous()
    return _native.same_bytes(
        _tensors.PARALLEL_FOR, dense.data_ptr(), snapshot.data_ptr(), snapshot.nbytes
    )


def packed_layer(weights: Weights, biases: Biases, heads: int) -> _native.SelfAttention:
    tensors, context = (*weights, *biases), _tensors.default_context()
    layers = _packed.setdefault(weights[0].untyped_storage(), {})
    offset = int(weights[0].storage_offset())
    packed = layers.get(offset)
    if (
        packed is None
        or packed.context is not context
        or packed.layer.heads != heads
        or not all(map(is_unchanged, tensors, packed.snapshots))
    ):
        # Packed from the snapshots, so that the two agree even if another thread is writing.
        snapshots = tuple(map(snapshot_of, tensors))
        layer = _native.SelfAttention(*snapshots, heads=heads, context=context)  # type: ignore[arg-type]
        packed = layers[offset] = Packed(layer, context, snapshots)
    return packed.layer
