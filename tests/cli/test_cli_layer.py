"""`run self-attention`: finding the weights, and matching PyTorch."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from cli_support import (
    BACKENDS,
    ROOT,
    call,
    layer_output,
    layer_weights,
    normal,
    raw_safetensors,
    refusal,
    relative_error,
    run,
)
from safetensors.numpy import save_file

LAYER = "self-attention --weights w.safetensors"
X = normal(2, 5, 8)


@pytest.mark.full
def test_bert_matches_pytorch_on_every_backend():
    call([sys.executable, ROOT / "docs/examples/bert_layer.py", "."])
    for backend in BACKENDS:
        y = run(
            "self-attention --weights model.safetensors --input x.npy --heads 12 "
            f"--prefix bert.encoder.layer.0.attention.self --backend {backend}"
        )
        assert relative_error(y, np.load("expected.npy")) < 1e-5, backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_single_head_state_dict_matches_pytorch(backend):
    torch.manual_seed(0)
    hidden = 768
    layer = torch.nn.ModuleDict(
        {name: torch.nn.Linear(hidden, hidden) for name in ("query", "key", "value")}
    )
    x = torch.randn(2, 50, hidden)
    with torch.no_grad():
        q, k, v = (projection(x) for projection in layer.values())
        expected = torch.softmax(q @ k.mT / hidden**0.5, -1) @ v
    safetensors.torch.save_file(layer.state_dict(), "w.safetensors")
    y = run(f"{LAYER} --backend {backend}", input=x.numpy())
    assert relative_error(y, expected.numpy()) < 1e-5


@pytest.mark.parametrize(
    "names", ["query key value", "q_proj k_proj v_proj", "to_q to_k to_v", "q_lin k_lin v_lin"]
)
@pytest.mark.parametrize("prefix", ["a.0", "a.0."])
def test_namings_and_prefixes(names, prefix):
    save_file(layer_weights(prefix="a.0.", names=names.split()), "w.safetensors")
    y = run(f"{LAYER} --prefix {prefix} --heads 2", input=X)
    assert relative_error(y, layer_output(layer_weights(), X, heads=2)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("without", ["nothing", "key.bias", "bias"])
def test_weight_types_and_missing_biases(dtype, without):
    weights = {k: torch.tensor(v).to(dtype) for k, v in layer_weights().items() if without not in k}
    safetensors.torch.save_file(weights, "w.safetensors", metadata={"format": "pt"})
    y = run(LAYER, input=X)
    assert y.dtype == np.float32
    assert (
        relative_error(y, layer_output({k: v.double().numpy() for k, v in weights.items()}, X))
        < 1e-5
    )


def test_an_input_without_a_batch_axis():
    save_file(layer_weights(), "w.safetensors")
    y = run(f"{LAYER} --heads 2 --lse lse.npy", input=X[0])
    assert np.load("lse.npy").shape == (2, 5)
    np.testing.assert_array_equal(y, run(f"{LAYER} --heads 2", input=X)[0])


def test_a_tokenizers_padding_mask():
    save_file(layer_weights(), "w.safetensors")
    mask = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    expected = layer_output(layer_weights(), X, bias=np.where(mask, 0, -np.inf)[:, None, None])
    assert relative_error(run(LAYER, input=X, key_mask=mask), expected) < 1e-5


@pytest.mark.parametrize("padding", range(4))
def test_data_at_any_alignment(padding):
    header, data = {}, b""
    for name, array in layer_weights().items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    Path("w.safetensors").write_bytes(raw_safetensors(header, data, padding))
    assert relative_error(run(LAYER, input=X), layer_output(layer_weights(), X)) < 1e-5


@pytest.mark.parametrize("flag", ["", "--prefix layer.3", "--prefix layer"])
def test_a_wrong_prefix_lists_those_that_work(flag):
    weights = {"broken.query.weight": normal(8, 8)}
    for number in (10, 2):
        weights |= layer_weights(prefix=f"layer.{number}.")
    save_file(weights, "w.safetensors")
    message = refusal(f"{LAYER} {flag}", input=X)
    assert message.endswith('work:\n  --prefix "layer.2"\n  --prefix "layer.10"\n')


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"value.weight": None}, '"value.weight" is missing'),
        ({"key.weight": normal(2, 8)}, '"key.weight" is [2, 8]'),
        ({"key.bias": normal(3)}, "[3]"),
        ({"key.weight": np.ones((8, 8), np.int8)}, "int8"),
    ],
)
def test_a_faulty_layer(changes, words):
    weights = layer_weights() | changes
    save_file({k: v for k, v in weights.items() if v is not None}, "w.safetensors")
    assert words in refusal(LAYER, input=X)


def test_inputs_that_do_not_fit_the_layer():
    save_file(layer_weights(), "w.safetensors")
    assert "[2, 5, 7]" in refusal(LAYER, input=X[..., :7])
    assert "[seq, hidden]" in refusal(LAYER, input=X[0, 0])
    assert "heads" in refusal(f"{LAYER} --heads 3", input=X)
    assert "int64" in refusal(LAYER, input=np.array([[101, 2023, 102]]))


def test_checkpoints_of_other_shapes():
    save_file({"h.0.attn.c_attn.weight": normal(8, 24)}, "w.safetensors")
    assert 'fused, as in "h.0.attn.c_attn.weight"' in refusal(LAYER, input=X)
    save_file({"conv.weight": normal(8)}, "w.safetensors")
    assert '1 tensor: "conv.weight"' in refusal(LAYER, input=X)
    Path("index.json").write_text(json.dumps({"metadata": {}, "weight_map": {"a": "b"}}, indent=2))
    assert "sharded" in refusal("self-attention --weights index.json", input=X)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_pytorch_checkpoint(legacy):
    state = torch.nn.Linear(8, 8).state_dict()
    torch.save(state, "w.safetensors", _use_new_zipfile_serialization=not legacy)
    message = refusal(LAYER, input=X)
    assert "PyTorch checkpoint" in message
    assert "save_file" in message


@pytest.mark.parametrize("name", ["\x1b]0;x\x07", "\x9b2J", "a\nb\r\x7f", "\u202eabc"])
def test_tensor_names_cannot_drive_the_terminal(name):
    for weights in (layer_weights(prefix=f"{name}."), {name: normal(1)}):
        save_file(weights, "w.safetensors")
        message = refusal(LAYER, input=X)
        assert json.dumps(name) in message
        assert message.replace("\n", "").isprintable()
