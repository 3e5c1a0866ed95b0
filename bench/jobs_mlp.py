"""The standard layer and single products, beside NumPy's OpenBLAS in float32."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import Contest, Job, Run, normal_values
from onnx_peer import onnx_runtime

import fewbits as fb

ROWS, WIDTH, HIDDEN = 729, 1152, 4304
NARROW_DIFFERENCES = (
    "PyTorch's bf16 product sums in its own order, and rounds the result to bf16.",
    "NumKong's products sum in their own order, and get the weight packed beforehand.",
)


def check_close(limit: float, ours: Any, theirs: Any, peer: str) -> None:
    theirs = theirs.float() if hasattr(theirs, "float") else theirs
    error = np.linalg.norm(ours - np.asarray(theirs)) / np.linalg.norm(theirs)
    if not error <= limit:
        raise AssertionError(f"the relative distance from {peer} is {error:.3g}, above {limit:.3g}")


def weights(inputs: int, outputs: int, seed: int) -> np.typing.NDArray[np.float32]:
    return normal_values(inputs, outputs, seed=seed) * np.float32(inputs**-0.5)


def layer(rows: int, operands: str) -> Contest:
    import torch

    x = fb.quantize(normal_values(rows, WIDTH), operands)
    up = fb.quantize(weights(WIDTH, HIDDEN, 1), operands)
    down = fb.quantize(weights(HIDDEN, WIDTH, 2), operands)
    b_up, b_down = weights(1, HIDDEN, 3)[0] / 32, weights(1, WIDTH, 4)[0] / 32
    mlp = fb.Mlp(up, down, b_up=b_up, b_down=b_down, operands=operands)
    gelu = partial(torch.nn.functional.gelu, approximate="tanh")

    def openblas() -> Any:
        hidden = x @ up
        hidden += b_up
        y = gelu(torch.from_numpy(hidden)).numpy() @ down
        y += b_down
        return y

    onnx = onnx_runtime(
        [
            ("Gemm", ["up", "b_up"], {}),
            ("Gelu", [], {"approximate": "tanh"}),
            ("Gemm", ["down", "b_down"], {}),
        ],
        x,
        constants={"up": up, "b_up": b_up, "down": down, "b_down": b_down},
    )
    # The peers leave the hidden layer unrounded; we round it and the output.
    limit = fb.Format.parse(operands.partition("@")[0]).eps
    return Contest(
        ours=lambda: mlp(x),
        peers={"OpenBLAS": openblas, "ONNX Runtime": onnx},
        check=partial(check_close, limit),
        multiply_adds=2 * rows * WIDTH * HIDDEN,
    )


def product(m: int, k: int, n: int, operands: str, accumulate: str, limit: float) -> Contest:
    a, b = fb.quantize(normal_values(m, k), operands), fb.quantize(weights(k, n, 1), operands)
    return Contest(
        ours=lambda: fb.matmul(a, b, operands=operands, accumulate=accumulate),
        peers={"OpenBLAS": lambda: a @ b},
        check=partial(check_close, limit),
        multiply_adds=m * k * n,
    )


def narrow_peers(x: Any, w: Any, fmt: str) -> tuple[Any, Any, dict[str, Run]]:
    """x and w.T as tensors of bf16 or e4m3fn, and the peers that multiply those."""
    import numkong
    import torch

    dtype, name = (torch.bfloat16, "bf16") if fmt == "bf16" else (torch.float8_e4m3fn, "e4m3")
    a, b = torch.from_numpy(x).to(dtype), torch.from_numpy(w).to(dtype).T
    held, packed = numkong.astype(x, name), numkong.dots_pack(numkong.astype(w, name), dtype=name)
    peers: dict[str, Run] = {"NumKong": lambda: numkong.dots_packed(held, packed)}
    if fmt == "bf16":
        peers["PyTorch bf16"] = lambda: a @ b
    return a, b, peers


def bf16_tensors() -> Contest:
    x = fb.quantize(normal_values(ROWS, WIDTH), "bf16")
    a, b, peers = narrow_peers(x, fb.quantize(weights(HIDDEN, WIDTH, 1), "bf16"), "bf16")
    return Contest(
        ours=lambda: fb.matmul(a, b, operands="bf16", output="bf16"),
        peers=peers,
        check=partial(check_close, 2**-8),
        multiply_adds=ROWS * WIDTH * HIDDEN,
        differences=NARROW_DIFFERENCES,
    )


def jobs() -> Iterator[Job]:
    for name, operands, one_row_target in (("FP16", "fp16", 1.7), ("FP8", "e4m3fn@2^-4", 2.5)):
        yield Job(f"Standard MLP, {name}", partial(layer, ROWS, operands), 1.1, "OpenBLAS")
        yield Job(f"One-row MLP, {name}", partial(layer, 1, operands), one_row_target, "OpenBLAS")
    standard = partial(product, ROWS, WIDTH, HIDDEN)
    yield Job("Product, float32", partial(standard, "fp32", "fp32", 1e-5))
    # Each of the 72 roundings to fp16 adds at most 2^-11, and they add like a random walk.
    yield Job("Product, fp16/16", partial(standard, "fp16", "fp16/16", 72**0.5 / 2048), target=0.8)
    for interval in (16, 32):
        sums = f"fp16/{interval},rounding=stochastic"
        # A stochastic rounding adds at most twice as much.
        limit = (WIDTH / interval) ** 0.5 / 1024
        yield Job(f"Product, {sums}", partial(standard, "fp16", sums, limit), target=0.5)
    # The target is for a processor with AVX-512 BF16 and without AMX.
    yield Job("Product of bf16 tensors", bf16_tensors, 0.9, "PyTorch bf16")
