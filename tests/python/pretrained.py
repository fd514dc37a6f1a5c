"""Pretrained models, and text to feed them."""

from pydoc_data.topics import topics

import attnkit
import pytest
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WHISPER = "openai/whisper-tiny"
BERT = "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# English prose that comes with Python.
PROSE = " ".join(topics["objects"].split() + topics["execmodel"].split())
SENTENCES = ["Hello there.", "A kernel that is fast and wrong is of no use to anyone.", PROSE[:900]]

attnkit.hf.register()
attnkit.hf.register("attnkit_fast", precision="fast")


def large(name):
    """Only the two smallest downloads are made by default."""
    return pytest.param(name, marks=pytest.mark.full)


def load(name, implementation, kind=transformers.AutoModel):
    return kind.from_pretrained(name, attn_implementation=implementation, dtype="float32")


def tokenize(name, texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(texts, padding=True, return_tensors="pt", **options)
