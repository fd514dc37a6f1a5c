"""Saves what `attnkit run self-attention` needs for BERT's first layer, and PyTorch's answer.

FOLDER gets model.safetensors (a link to the download), x.npy and expected.npy.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

MODEL = "google-bert/bert-base-uncased"
TEXT = "The animal did not cross the street, because it was too tired."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", default=TEXT)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    weights = folder / "model.safetensors"
    if not weights.exists():
        weights.symlink_to(hf_hub_download(MODEL, weights.name))

    model = AutoModel.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(arguments.text, truncation=True, return_tensors="pt")
    with torch.no_grad():
        x = model.embeddings(tokens.input_ids)
        expected = model.encoder.layer[0].attention.self(x)[0]
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "expected.npy", expected.numpy())


if __name__ == "__main__":
    main()
