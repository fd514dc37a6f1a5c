"""Whole-model time with attnkit beside sdpa, and the cost of a tiny call from Python.

Run it as `./dev python bench/models.py`. The two implementations take turns on one copy of each
model, and their results are compared before they are timed.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import attnkit
import attnkit.hf
import attnkit.torch
import numpy as np
import torch
import transformers

IMPLEMENTATIONS = ("sdpa", "attnkit")
CONTEXT_TOKENS, NEW_TOKENS = 2048, 16
TOLERANCE = 1e-4

Workload = tuple[Any, Callable[[], torch.Tensor]]


def load(name: str, kind: Any = transformers.AutoModel) -> Any:
    return kind.from_pretrained(name, dtype="float32")


def minilm(padded: bool) -> Workload:
    model = load("sentence-transformers/all-MiniLM-L6-v2")
    tokens = torch.randint(1000, 20000, (32, 256))
    lengths = torch.linspace(128 if padded else 256, 256, 32)
    mask = (torch.arange(256) < lengths[:, None]).long()
    return model, lambda: model(tokens, attention_mask=mask).last_hidden_state


def whisper() -> Workload:
    model, features = load("openai/whisper-tiny"), torch.randn(1, 80, 3000)
    return model, lambda: model.encoder(features).last_hidden_state


def language_model(decode: bool) -> Workload:
    model = load("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM)
    prompt = torch.randint(1000, 20000, (1, CONTEXT_TOKENS))
    if not decode:
        return model, lambda: model(prompt, logits_to_keep=1).logits
    prefilled = model(prompt[:, :-1], logits_to_keep=1).cache

    def generate() -> torch.Tensor:
        result = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            cache=copy.deepcopy(prefilled),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return torch.stack(result.logits)

    return model, generate


WORKLOADS: dict[str, tuple[str, Callable[[], Workload]]] = {
    "minilm": ("MiniLM, 32 x 256 tokens", lambda: minilm(padded=False)),
    "padded": ("MiniLM, 32 x 128 to 256 tokens, padded", lambda: minilm(padded=True)),
    "whisper": ("Whisper tiny's encoder, 30 s", whisper),
    "prefill": (f"SmolLM2-135M, prompt of {CONTEXT_TOKENS}", lambda: language_model(decode=False)),
    "decode": (
        f"SmolLM2-135M, {NEW_TOKENS} tokens after {CONTEXT_TOKENS}",
        lambda: language_model(decode=True),
    ),
}


def time_model(title: str, workload: Workload, rounds: int) -> None:
    model, run = workload

    def timed(implementation: str) -> tuple[torch.Tensor, float]:
        model.set_attn_implementation(implementation)
        if model.config._attn_implementation != implementation:
            raise SystemExit(f"{title}: transformers did not switch to {implementation}")
        start = time.perf_counter()
        return run(), time.perf_counter() - start

    expected, actual = (timed(name)[0] for name in IMPLEMENTATIONS)
    error = float((actual - expected).norm() / expected.norm())
    if not error <= TOLERANCE:
        raise SystemExit(f"{title}: the results differ by {error:.1e}")
    seconds: dict[str, list[float]] = {name: [] for name in IMPLEMENTATIONS}
    for turn in range(rounds):
        for name in reversed(IMPLEMENTATIONS) if turn % 2 else IMPLEMENTATIONS:
            seconds[name].append(timed(name)[1])
    theirs, ours = (statistics.median(seconds[name]) * 1e3 for name in IMPLEMENTATIONS)
    print(f"{title:42} sdpa {theirs:7.1f} ms  attnkit {ours:7.1f} ms  {theirs / ours:.2f}x")


def time_tiny_calls() -> None:
    """The whole call is timed, so what Python adds to the C++ call is less than this."""
    array, tensor = np.ones((1, 1, 1, 8), np.float32), torch.ones(1, 1, 1, 8)
    functions: list[tuple[str, Any, object]] = [
        ("attnkit.attention, NumPy", attnkit.attention, array),
        ("attnkit.attention, torch", attnkit.attention, tensor),
        ("attnkit.torch's sdpa", attnkit.torch.scaled_dot_product_attention, tensor),
        ("PyTorch's sdpa", torch.nn.functional.scaled_dot_product_attention, tensor),
    ]
    for title, function, x in functions:
        names, calls = {"function": function, "x": x}, 5000
        seconds = timeit.repeat("function(x, x, x)", globals=names, number=calls, repeat=9)
        print(f"{title:42} {statistics.median(seconds) / calls * 1e6:.1f} us a call")


def main() -> None:
    names = [*WORKLOADS, "tiny"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=9, help="the median of these is shown")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    attnkit.hf.register()
    print(f"{attnkit.cpu_name()}, {arguments.threads} threads, f32, PyTorch {torch.__version__}")
    for name in arguments.only:
        if name == "tiny":
            time_tiny_calls()
            continue
        title, make = WORKLOADS[name]
        with torch.inference_mode():
            time_model(title, make(), arguments.rounds)


if __name__ == "__main__":
    main()
