"""Find the wrong modules of a real model, with no tolerance to choose.

MiniLM runs in bfloat16 against its float32 self: once as it is, and once with two planted faults.
Needs PyTorch and transformers. Usage: python examples/check_model.py
"""

from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import fewbits.torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "A model's output differs from the reference. Is that rounding, or is it a bug, and where?"


def main() -> None:
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt")
    reference = AutoModel.from_pretrained(MODEL, dtype=torch.float32)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)
    print(fewbits.torch.check(model, reference, kwargs=tokens))

    model.encoder.layer[1].attention.self.scaling *= 1.1
    model.encoder.layer[4].output.dense.bias = None
    result = fewbits.torch.check(model, reference, kwargs=tokens)
    print(result)
    Path("model.html").write_text(result.to_html(), encoding="utf-8")
    print("The charts are in model.html.")


if __name__ == "__main__":
    main()
