"""How our own speed follows threads, size and shape. Peers' times are scaled to the same work."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from job import ELEMENTS, Contest, Job, normal_values
from jobs_cast import same_values
from jobs_mlp import HIDDEN, ROWS, WIDTH, layer, product

import fewbits as fb


def two_threads(prepare: Callable[[], Contest]) -> Contest:
    run = prepare().ours

    def on_two() -> Any:
        fb.set_threads(2)
        result = run()
        fb.set_threads(1)
        return result

    return Contest(on_two, {"one thread": run}, same_values)


def ten_times() -> Contest:
    # Even the tenth is out of cache, and its result is too large for malloc to reuse its pages.
    x = normal_values(400 * ELEMENTS)
    tenth = x[: x.size // 10]
    return Contest(
        ours=lambda: fb.encode(x, "e4m3fn"),
        peers={"a tenth": lambda: fb.encode(tenth, "e4m3fn")},
        check=lambda whole, part, _: np.testing.assert_array_equal(whole[: part.size], part),
        bytes_moved=5 * x.size,
        peer_share={"a tenth": 0.1},
    )


def odd_product() -> Contest:
    odd, even = (1021, 1027, 1031), (1024, 1024, 1024)
    ours, round_shape = (product(*shape, "fp16", "fp32", 1e-5) for shape in (odd, even))

    def check(odd_result: Any, round_result: Any, _peer: str) -> None:
        for contest, result in ((ours, odd_result), (round_shape, round_result)):
            contest.check(result, contest.peers["OpenBLAS"](), "OpenBLAS")

    return Contest(
        ours=ours.ours,
        peers={"round shape": round_shape.ours},
        check=check,
        multiply_adds=ours.multiply_adds,
        peer_share={"round shape": round_shape.multiply_adds / ours.multiply_adds},
    )


def codes_in_blocks(fmt: str, x: Any) -> Any:
    return fb.block_quantize(x, fmt).codes


def odd_cast(cast: Callable[[Any], Any], rows: int = 1021, columns: int = 1003) -> Contest:
    odd = normal_values(rows, columns)
    even = np.pad(odd, [(0, -rows % 32), (0, -columns % 32)])
    return Contest(
        ours=lambda: cast(odd),
        peers={"round shape": lambda: cast(even)},
        check=lambda ours, padded, _: np.testing.assert_array_equal(ours, padded[:rows, :columns]),
        peer_share={"round shape": even.size / odd.size},
    )


def jobs() -> Iterator[Job]:
    h100 = partial(product, ROWS, WIDTH, HIDDEN, "fp16", "h100", 1e-5)
    yield Job("Two threads, FP16 MLP", partial(two_threads, partial(layer, ROWS, "fp16")), 1.8)
    yield Job("Two threads, h100 product", partial(two_threads, h100), 1.8)
    yield Job("Encode E4M3, 400 Mi elements", ten_times, 10 / 11)
    yield Job("Odd shape, product", odd_product, 0.85)
    yield Job("Odd shape, encode", partial(odd_cast, lambda x: fb.encode(x, "e4m3fn")), 0.85)
    blocks = {"MXFP4": "mxfp4", "NVFP4": "nvfp4", "INT4 groups": "int4,group=128", "Q8_0": "q8_0"}
    for name, fmt in blocks.items():
        yield Job(f"Odd shape, {name}", partial(odd_cast, partial(codes_in_blocks, fmt)), 0.85)
    rounded = partial(fb.quantize, fmt="mxfp4")
    yield Job("Odd shape, quantize to MXFP4", partial(odd_cast, rounded), 0.85)
    yield Job("Rows of 56, quantize to MXFP4", partial(odd_cast, rounded, 16384, 56), 0.85)
