"""fb.check, against the time of running its reference in float64.

Run as a script, it prints the time and the peak memory of a check of long attention.
"""

import math
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from job import Contest, Job
from torch import Tensor

import fewbits as fb

# A reference, its inputs, a healthy result, and a faulty one.
Kernel = tuple[Callable[..., Tensor], list[Tensor], Tensor, Tensor]

# The most that a check may take, in runs of the reference.
HEALTHY_LIMIT, FAULT_LIMIT = 5, 50


def normal(*shape: int, sd: float = 1) -> Tensor:
    return (sd * torch.randn(shape)).bfloat16()


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -math.inf).softmax(-1) @ v


def attention(heads: int, tokens: int) -> Kernel:
    inputs = [normal(1, heads, tokens, 64) for _ in "qkv"]
    fused = partial(F.scaled_dot_product_attention, *(x.float() for x in inputs), is_causal=True)
    return causal_attention, inputs, fused().bfloat16(), fused(scale=128**-0.5).bfloat16()


def mlp() -> Kernel:
    def layer(x: Tensor, up: Tensor, down: Tensor, used: int | None = None) -> Tensor:
        return F.gelu(x @ up, approximate="tanh")[:, :used] @ down[:used]

    inputs = [normal(729, 1152), normal(1152, 4304, sd=1 / 34), normal(4304, 1152, sd=1 / 66)]
    x, up, down = (each.float() for each in inputs)
    return layer, inputs, layer(x, up, down).bfloat16(), layer(x, up, down, -16).bfloat16()


KERNELS: dict[str, Callable[[], Kernel]] = {
    "attention, 8 heads of 2,048 x 64": partial(attention, 8, 2048),
    "the standard MLP": mlp,
    "attention, 4 heads of 128 x 64": partial(attention, 4, 128),
}


def prepare(kernel: Callable[[], Kernel], *, is_faulty: bool) -> Contest:
    torch.manual_seed(0)
    reference, inputs, healthy, faulty = kernel()
    wide = [x.double() for x in inputs]

    def check(result: Any, _output: Any, _peer: str) -> None:
        is_named = result.verdict == "fault" and result.first_fault.cause != "unknown"
        if not (is_named if is_faulty else result.verdict == "rounding"):
            raise AssertionError(result.sentence)

    return Contest(
        lambda: fb.check(faulty if is_faulty else healthy, reference, *inputs),
        {"the reference in float64": lambda: reference(*wide)},
        check,
    )


def jobs() -> Iterator[Job]:
    for name, kernel in KERNELS.items():
        for state, limit in [("healthy", HEALTHY_LIMIT), ("faulty", FAULT_LIMIT)]:
            yield Job(
                f"Check {name}, {state}",
                partial(prepare, kernel, is_faulty=state == "faulty"),
                target=None if "128" in name else 1 / limit,
            )


if __name__ == "__main__":
    torch.manual_seed(0)
    reference, inputs, actual, _ = attention(8, 8192)
    for change in (0, 0.02):
        actual[0, 5, 7000, 9] += change
        start = time.perf_counter()
        sentence = fb.check(actual, reference, *inputs).sentence
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{time.perf_counter() - start:.1f} s, {peak} MiB: {sentence}")
