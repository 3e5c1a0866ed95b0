"""Dump each stage of an attention block, as a kernel's author would, and write its case file.

Usage: python examples/attention_block.py FOLDER [--fault rope] && fewbits diagnose FOLDER
"""

import argparse
import math
from pathlib import Path

import torch
import torch.nn.functional as F

import fewbits as fb

Tensors = dict[str, torch.Tensor]

TOKENS, HEADS, DEPTH = 48, 4, 32
WIDTH = HEADS * DEPTH
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
FAULTS = {
    "norm": "epsilon is 1e-6",
    "qkv": "the last 8 products are left out",
    "rope": "theta is 20,000",
    "attention": "each query sees one key too many",
    "out": "the weights are read transposed",
}


def inputs(dtype: torch.dtype) -> Tensors:
    torch.manual_seed(0)
    return {
        "x": (0.02 * torch.randn(TOKENS, WIDTH)).to(dtype),
        "gain": (1 + 0.1 * torch.randn(WIDTH)).to(dtype),
        "w_qkv": (torch.randn(3 * WIDTH, WIDTH) * WIDTH**-0.5).to(dtype),
        "w_out": (torch.randn(WIDTH, WIDTH) * WIDTH**-0.5).to(dtype),
    }


def turned(x: torch.Tensor, theta: float) -> torch.Tensor:
    angles = torch.arange(TOKENS)[:, None] * theta ** (torch.arange(0, DEPTH, 2) / -DEPTH)
    (a, b), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def block(given: Tensors, *, fused: bool, fault: str | None) -> Tensors:
    """Stands in for the kernel."""
    x, eps = given["x"], 1e-6 if fault == "norm" else 1e-5
    if fused:
        norm = F.rms_norm(x, (WIDTH,), given["gain"], eps)
    else:
        norm = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * given["gain"]
    used = WIDTH - 8 if fault == "qkv" else WIDTH
    qkv = F.linear(norm[:, :used], given["w_qkv"][:, :used])
    heads = qkv.view(TOKENS, 3 * HEADS, DEPTH).transpose(0, 1)
    rope = turned(heads[: 2 * HEADS], 20_000 if fault == "rope" else 10_000)
    (q, k), v = rope.chunk(2), heads[2 * HEADS :]
    visible = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril(1 if fault == "attention" else 0)
    if fused:
        attention = F.scaled_dot_product_attention(q[None], k[None], v[None], visible)[0]
    else:
        attention = (q @ k.mT * DEPTH**-0.5).masked_fill(~visible, -math.inf).softmax(-1) @ v
    w_out = given["w_out"].T if fault == "out" else given["w_out"]
    out = F.linear(attention.transpose(0, 1).reshape(TOKENS, WIDTH), w_out)
    return {"norm": norm, "qkv": qkv, "rope": rope, "attention": attention, "out": out}


def write_case(folder: Path, fmt: str, *, fused: bool, fault: str | None) -> None:
    given = inputs(TYPES[fmt])
    folder.mkdir(parents=True, exist_ok=True)
    fb.save(folder / "dump.safetensors", given | block(given, fused=fused, fault=fault))
    case = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    (folder / "case.toml").write_text(case.replace("bf16", fmt), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=TYPES, default="bf16")
    parser.add_argument("--unfused", action="store_true", help="round after every small step")
    parser.add_argument(
        "--fault", choices=FAULTS, help="; ".join(f"{key}: {how}" for key, how in FAULTS.items())
    )
    options = parser.parse_args()
    write_case(options.folder, options.format, fused=not options.unfused, fault=options.fault)
