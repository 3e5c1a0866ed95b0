"""The perplexity of distilgpt2 on a short text, with its weights' products in several formats.

Needs PyTorch and transformers. Usage: python examples/perplexity.py [TEXT_FILE]
"""

import math
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fewbits.torch

MODEL = "distilbert/distilgpt2"
TEXT = (
    "The village stood where the river turned toward the sea. Every morning the boats went out "
    "before the sun was up, and every evening they came back with just enough fish to sell at "
    "the market. The children walked to school along the top of the old wall, and in winter, "
    "when the wind was too strong, they stayed at home and listened to their grandparents talk "
    "about the year of the great flood. Nobody could agree on how high the water had been."
)
# Operands and accumulator.
SETTINGS = {
    "FP32": ("fp32", "fp32"),
    "FP8": ("e4m3fn@auto-row", "fp32"),
    "FP8 on an H100": ("e4m3fn@auto-row", "h100"),
    "MXFP4": ("mxfp4", "fp32"),
    "NVFP4": ("nvfp4", "fp32"),
}


def perplexity(model: torch.nn.Module, tokens: torch.Tensor) -> float:
    with torch.no_grad():
        logits = model(tokens).logits
    return math.exp(torch.nn.functional.cross_entropy(logits[0, :-1], tokens[0, 1:]))


def main() -> None:
    text = Path(sys.argv[1]).read_text(encoding="utf-8") if sys.argv[1:] else TEXT
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt", truncation=True)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    print(f"{'PyTorch':16}{perplexity(model, tokens.input_ids):8.2f}")
    for label, (operands, accumulate) in SETTINGS.items():
        # The output layer shares its weights with the embedding, and is usually kept wide.
        with fewbits.torch.emulate(model, operands=operands, accumulate=accumulate, skip="lm_head"):
            print(f"{label:16}{perplexity(model, tokens.input_ids):8.2f}")


if __name__ == "__main__":
    main()
