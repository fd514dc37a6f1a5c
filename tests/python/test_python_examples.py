"""The scripts under docs/examples, and the snippets of docs/python-api.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from pretrained import MINILM

DOCS = Path(__file__).parents[2] / "docs"


def output_of(example, *arguments):
    command = [sys.executable, DOCS / "examples" / example, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_embeddings():
    assert "kitten" in output_of("embeddings.py").splitlines()[0]


def test_generation_from_a_folder(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    config = transformers.GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokenizer.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path)
    prompt = tokenizer("hello", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(prompt, max_new_tokens=32)[0])
    assert output_of("generation.py", "hello", "--model", tmp_path).strip() == expected


@pytest.mark.full
def test_generation():
    assert "Paris" in output_of("generation.py")


def test_sharded_keys():
    differences = re.findall(r"differs by (\S+)", output_of("sharded_keys.py"))
    assert len(differences) == 2
    assert all(float(difference) < 1e-5 for difference in differences)


def test_the_manuals_snippets_run():
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
