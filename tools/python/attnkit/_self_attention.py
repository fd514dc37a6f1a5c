from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _native

PROJECTION_NAMES = (
    ("query", "key", "value"),
    ("q_proj", "k_proj", "v_proj"),
    ("to_q", "to_k", "to_v"),
)
PREFIXES_SHOWN = 20


def find_layers(names: set[str]) -> dict[str, list[str]]:
    """Each prefix that has all three weights, without its dot, and its projections' full names."""
    layers = {}
    for projections in reversed(PROJECTION_NAMES):
        suffix = f"{projections[0]}.weight"
        for name in names:
            if name == suffix or name.endswith(f".{suffix}"):
                prefix = name.removesuffix(suffix)
                stems = [prefix + projection for projection in projections]
                if all(f"{stem}.weight" in names for stem in stems):
                    layers[prefix.removesuffix(".")] = stems
    return layers


class SelfAttention(_native.SelfAttention):
    """softmax(Q @ K.T / sqrt(hidden / heads)) @ V, on a packed copy of three projections."""

    @classmethod
    def from_state_dict(
        cls,
        tensors: Mapping[str, Any],
        prefix: str = "",
        heads: int = 1,
        *,
        context: _native.Context | None = None,
    ) -> SelfAttention:
        """Finds query/key/value, q_proj/... or to_q/... under `prefix`. Biases are optional."""
        layers = find_layers(set(tensors))
        stems = layers.get(prefix.removesuffix("."))
        if stems is None:
            wanted = ", ".join("/".join(names) for names in PROJECTION_NAMES)
            usable = ", ".join(map(repr, sorted(layers)[:PREFIXES_SHOWN])) or "none"
            more = ", ..." if len(layers) > PREFIXES_SHOWN else ""
            raise ValueError(
                f"the prefix {prefix!r} has no set of three weights ({wanted}); "
                f"prefixes that have one: {usable}{more}"
            )
        query, key, value = (tensors[f"{stem}.weight"] for stem in stems)
        biases = (tensors.get(f"{stem}.bias") for stem in stems)
        return cls(query, key, value, *biases, heads=heads, context=context)
