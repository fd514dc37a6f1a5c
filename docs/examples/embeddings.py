"""Ranks sentences against a question with an embedding model whose attention runs on attnkit."""

import attnkit.hf
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "Where is the cat sleeping?"
SENTENCES = [
    "Interest rates rose again in March.",
    "The kitten has curled up on the sofa for a nap.",
    "Our train leaves at noon.",
]

attnkit.hf.register()
model = AutoModel.from_pretrained(MODEL, attn_implementation="attnkit")
tokenizer = AutoTokenizer.from_pretrained(MODEL)

batch = tokenizer([QUESTION, *SENTENCES], padding=True, return_tensors="pt")
with torch.inference_mode():
    states = model(**batch).last_hidden_state
embeddings = torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1))

similarities = (embeddings[1:] @ embeddings[0]).tolist()
for similarity, sentence in sorted(zip(similarities, SENTENCES), reverse=True):
    print(f"{similarity:6.3f}  {sentence}")
