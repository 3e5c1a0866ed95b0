"""The search for the scale with the least squared error, in encodes of the same tensor."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import Contest, Job, normal_values

import fewbits as fb

ENCODES = 30


def search(fmt: str, row: int | None = None) -> Contest:
    x = normal_values().reshape(-1, row) if row else normal_values()
    axis = -1 if row else None
    fitting = fb.choose_scale(x, fmt, axis=axis)

    def error(scale: Any) -> Any:
        cast = fb.quantize(x, fmt, scale=scale).astype(np.float64)
        return ((cast - x) ** 2).sum(axis)

    def check(scale: Any, _codes: Any, _peer: str) -> None:
        least = np.min([error(fitting * factor) for factor in (1, 0.875, 0.75, 0.5)], axis=0)
        assert (error(scale) <= least * (1 + 1e-12)).all()

    peer = f"{ENCODES} encodes"
    return Contest(
        ours=lambda: fb.choose_scale(x, fmt, method="mse", axis=axis),
        peers={peer: lambda: fb.encode(x, fmt)},
        check=check,
        peer_share={peer: 1 / ENCODES},
    )


def jobs() -> Iterator[Job]:
    for fmt in ("e4m3fn", "e2m1", "int8"):
        yield Job(f"Least-error scale, {fmt}", partial(search, fmt), 1)
    yield Job("Least-error scales, int4, rows of 4096", partial(search, "int4", 4096))
