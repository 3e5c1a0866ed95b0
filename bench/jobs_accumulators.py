"""Device and exact products, beside OpenBLAS float32 on the same shape."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import Contest, Job, normal_values

import fewbits as fb

M, K, N = 729, 1152, 4304
OPENBLAS = "OpenBLAS float32"
# MMA-Sim holds every product in memory, so it gets a corner of the result.
CORNER = 64


def check_near(ours: Any, theirs: Any, tolerance: float) -> None:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert error < tolerance, f"the products differ by {error:.2g}"


def product(operands: str, accumulate: str, tolerance: float) -> Contest:
    """Our time includes casting the float32 operands, and packing them."""
    a = fb.quantize(normal_values(M, K), operands)
    b = fb.block_quantize(normal_values(K, N, seed=1), operands, axis=0).dequantize()
    return Contest(
        ours=lambda: fb.matmul(a, b, operands=operands, accumulate=accumulate),
        peers={OPENBLAS: lambda: a @ b},
        check=lambda ours, theirs, _: check_near(ours, theirs, tolerance),
        multiply_adds=M * K * N,
    )


def beside_unsplit(chain: str, splits: str) -> Contest:
    # Libraries split long sums with few outputs.
    m, k, n = 384, 8192, 1024
    a = fb.block_quantize(normal_values(m, k), "e4m3fn")
    b = fb.block_quantize(normal_values(k, n, seed=1), "e4m3fn")
    return Contest(
        ours=lambda: fb.matmul(a, b, accumulate=f"{chain},{splits}"),
        peers={"fewbits, unsplit": lambda: fb.matmul(a, b, accumulate=chain)},
        check=lambda ours, theirs, _: check_near(ours, theirs, 5e-2),
        multiply_adds=m * k * n,
    )


def beside_mma_sim() -> Contest:
    import torch
    from mmasim.nv_ptx.sim import WGMMA

    a = normal_values(M, K).astype(np.float16)
    b = normal_values(K, N, seed=1).astype(np.float16)
    instruction = WGMMA("Hopper", "m64n64k16.f32.f16.f16")
    corner = torch.from_numpy(a[:CORNER]), torch.from_numpy(b[:, :CORNER])
    return Contest(
        ours=lambda: fb.matmul(a, b, operands="fp16", accumulate="h100"),
        peers={"MMA-Sim": lambda: instruction(*corner, torch.zeros(CORNER, CORNER)).numpy()},
        check=lambda ours, theirs, _: np.testing.assert_array_equal(ours[:CORNER, :CORNER], theirs),
        multiply_adds=M * K * N,
        peer_share={"MMA-Sim": CORNER**2 / (M * N)},
    )


def mxfp4_product() -> Contest:
    a = fb.block_quantize(normal_values(M, K), "mxfp4")
    b = fb.block_quantize(normal_values(K, N, seed=1), "mxfp4", axis=0)
    return Contest(
        ours=lambda: fb.matmul(a, b, accumulate="exact"),
        peers={f"dequantize, {OPENBLAS}": lambda: a.dequantize() @ b.dequantize()},
        # These sums are exact in float32 too.
        check=lambda ours, theirs, _: np.testing.assert_array_equal(ours, theirs),
        multiply_adds=M * K * N,
    )


def jobs() -> Iterator[Job]:
    # A tolerance is about ten times the rounding error of that accumulator and of OpenBLAS.
    for accumulate, operands, tolerance, target in [
        ("h100", "fp16", 1e-5, 0.25),
        ("h100", "e4m3fn", 1e-2, 0.25),
        ("h100,promote=128", "e4m3fn", 2e-3, None),
        ("a100", "bf16", 1e-5, None),
        ("mi300", "fp16", 1e-5, 0.2),
        ("rdna3", "fp16", 1e-5, None),
        ("b200", "mxfp8-e4m3", 1e-5, 0.15),
        ("b200", "mxfp4", 1e-5, 0.15),
        ("b200", "nvfp4", 1e-5, 0.15),
        ("exact", "fp16", 1e-5, 0.3),
        ("exact", "e4m3fn", 1e-5, 0.3),
    ]:
        name = f"Product of {operands}, {accumulate}"
        yield Job(name, partial(product, operands, accumulate, tolerance), target)
    for chain, splits in [
        ("h100,promote=128", "split_k=4,tile=128"),
        ("ada", "split_k=29,tile=64,cut=interleaved,reduce=folded"),
    ]:
        name = f"Product of e4m3fn, {chain},{splits}"
        yield Job(name, partial(beside_unsplit, chain, splits), 1 / 1.15)
    yield Job("Product of mxfp4, exact", mxfp4_product, 1.5)
    yield Job("Hopper's instruction, simulated", beside_mma_sim)
