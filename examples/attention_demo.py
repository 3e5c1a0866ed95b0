"""Two attention kernels that tolerances get wrong, diagnosed from case files. It needs no PyTorch.

Usage: python examples/attention_demo.py FOLDER
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fewbits as fb

Array = NDArray[Any]

HEADS, QUERIES, KEYS, DEPTH, TILE = 4, 32, 1000, 64, 64
CASE = """version = 1

[tensors]
q = "dump.safetensors:q"
k = "dump.safetensors:k"
v = "dump.safetensors:v"

[[stage]]
name = "attention"
op = "attention"
inputs = ["q", "k", "v"]
output = "fp16"
actual = "dump.safetensors:out"
"""
# torch.testing.assert_close's tolerances for float16, and those that kernel tests loosen them to.
TOLERANCES = {"assert_close": (1e-5, 1e-3), "assert_close at 0.01": (0.01, 0.01)}


def half(x: Array) -> Array:
    return x.astype(np.float16).astype(np.float32)


def reference(q: Array, k: Array, v: Array) -> Array:
    scores = half(q @ k.swapaxes(1, 2) * DEPTH**-0.5)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return half(half(powers / powers.sum(-1, keepdims=True)) @ v)


def flash_attention(q: Array, k: Array, v: Array, *, masks_padding: bool) -> Array:
    if not masks_padding:
        k, v = (np.pad(x, [(0, 0), (0, -KEYS % TILE), (0, 0)]) for x in (k, v))
    top: Array = np.full((HEADS, QUERIES, 1), -np.inf, np.float32)
    total, out = np.zeros_like(top), np.zeros_like(q)
    for start in range(0, KEYS, TILE):
        scores = q @ k[:, start : start + TILE].swapaxes(1, 2) * DEPTH**-0.5
        before, top = top, np.maximum(top, scores.max(-1, keepdims=True))
        powers, rescale = np.exp(scores - top), np.exp(before - top)
        total = total * rescale + powers.sum(-1, keepdims=True)
        out = out * rescale + half(powers) @ v[:, start : start + TILE]
    return half(out / total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the two cases go")
    root = parser.parse_args().folder
    rng = np.random.default_rng(1)
    q, k, v = (half(rng.normal(size=(HEADS, tokens, DEPTH))) for tokens in (QUERIES, KEYS, KEYS))

    for name, title in [("healthy", "A healthy attention kernel"), ("faulty", "One with a fault")]:
        out = flash_attention(q, k, v, masks_padding=name == "healthy")
        folder = root / f"attention-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        dump = {"q": q, "k": k, "v": v, "out": out}
        fb.save(folder / "dump.safetensors", {key: x.astype(np.float16) for key, x in dump.items()})
        (folder / "case.toml").write_text(CASE, encoding="utf-8")
        print(f"\n== {title}: {folder} ==\n")
        for rule, (atol, rtol) in TOLERANCES.items():
            passes = fb.compare(out, reference(q, k, v), atol=atol, rtol=rtol)
            print(f"{rule:22}{'passes' if passes else 'fails'}")
        print(f"{'fewbits':22}{fb.diagnose(folder).sentence}")


if __name__ == "__main__":
    main()
