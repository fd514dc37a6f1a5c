"""Continues a prompt with a language model whose attention runs on attnkit."""

import argparse
from typing import Any

import attnkit.hf
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="The capital of France is")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="name or folder")
arguments = parser.parse_args()

attnkit.hf.register()
model: Any = AutoModelForCausalLM.from_pretrained(
    arguments.model, attn_implementation="attnkit", dtype="float32"
)
tokenizer = AutoTokenizer.from_pretrained(arguments.model)

prompt = tokenizer(arguments.prompt, return_tensors="pt", return_token_type_ids=False)
tokens = model.generate(**prompt, max_new_tokens=32, do_sample=False)
print(tokenizer.decode(tokens[0]))
