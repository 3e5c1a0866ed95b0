"""Encoding, decoding and quantizing single elements."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import COPY, ELEMENTS, Contest, Job, normal_values
from onnx_peer import onnx_runtime

import fewbits as fb

# PyTorch's and ml_dtypes' names. PyTorch has no FP6.
DTYPE_NAMES = {
    "e3m2": "float6_e3m2fn",
    "e4m3fn": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "fp16": "float16",
    "bf16": "bfloat16",
}
# ONNX Runtime cannot return the other two types to Python.
ONNX_NAMES = {"e4m3fn": "FLOAT8E4M3FN", "fp16": "FLOAT16"}
NUMKONG_NAMES = {"e4m3fn": "e4m3", "e5m2": "e5m2", "e3m2": "e3m2", "fp16": "f16", "bf16": "bf16"}
# The jobs' values meet none of these.
ENCODING_DIFFERENCES = {
    "e4m3fn": (
        "E4M3: fewbits saturates and keeps NaN. ml_dtypes overflows to NaN. NumKong's AVX2 code "
        "turns NaN into 448."
    ),
    "e5m2": (
        "E5M2: fewbits saturates by default, while PyTorch, ml_dtypes and NumKong overflow to "
        "infinity. NumKong's AVX2 code turns NaN into infinity."
    ),
    "e3m2": "FP6 has no NaN, so fewbits refuses one. NumKong and ml_dtypes return a number.",
}
FEW = 16
CUSTOM = fb.Format(6, 5)
RANDOM_BITS = 16


def same_bytes(ours: Any, theirs: Any, peer: str) -> None:
    if hasattr(theirs, "untyped_storage"):
        import torch

        theirs = theirs.view(torch.uint8).numpy()
    elif not isinstance(theirs, np.ndarray):
        theirs = memoryview(theirs)
    assert ours.tobytes() == theirs.tobytes(), f"the bits differ from {peer}'s"


def same_values(ours: Any, theirs: Any, peer: str) -> None:
    np.testing.assert_array_equal(ours, np.asarray(theirs), err_msg=peer)


def encoding(fmt: str) -> Contest:
    import ml_dtypes
    import numkong
    import torch
    from onnx import TensorProto

    x = normal_values()
    numpy_type = getattr(ml_dtypes, DTYPE_NAMES[fmt], np.float16)
    peers = {
        "NumPy" if fmt == "fp16" else "ml_dtypes": lambda: x.astype(numpy_type),
        "NumKong": lambda: numkong.astype(x, NUMKONG_NAMES[fmt]),
    }
    if dtype := getattr(torch, DTYPE_NAMES[fmt], None):
        tensor, compiled = torch.from_numpy(x), torch.compile(lambda t: t.to(dtype), dynamic=False)
        peers |= {"PyTorch": lambda: tensor.to(dtype), "PyTorch compiled": lambda: compiled(tensor)}
    if name := ONNX_NAMES.get(fmt):
        peers["ONNX Runtime"] = onnx_runtime(
            [("Cast", [], {"to": getattr(TensorProto, name)})], x, name
        )
    return Contest(
        ours=lambda: fb.encode(x, fmt),
        peers=peers,
        check=same_bytes,
        bytes_moved=(4 + np.dtype(numpy_type).itemsize) * ELEMENTS,
        differences=[ENCODING_DIFFERENCES[fmt]] if fmt in ENCODING_DIFFERENCES else [],
    )


def decoding(fmt: str) -> Contest:
    import ml_dtypes
    import numkong
    import torch

    x = normal_values()
    narrow = x.astype(getattr(ml_dtypes, DTYPE_NAMES[fmt]))
    codes, held = narrow.view(np.uint8), numkong.astype(x, NUMKONG_NAMES[fmt])
    tensor = torch.from_numpy(codes).view(getattr(torch, DTYPE_NAMES[fmt]))
    compiled = torch.compile(lambda t: t.float())
    peers = {
        "PyTorch": tensor.float,
        "PyTorch compiled": lambda: compiled(tensor),
        "ml_dtypes": lambda: narrow.astype(np.float32),
        "NumKong": lambda: held.astype("float32"),
    }
    return Contest(lambda: fb.decode(codes, fmt), peers, same_bytes, bytes_moved=5 * ELEMENTS)


def few_elements(operation: str) -> Contest:
    """What a call costs, whatever its size."""
    import ml_dtypes
    import numkong

    x, dtype = normal_values(FEW), ml_dtypes.float8_e4m3fn
    narrow, held = x.astype(dtype), numkong.astype(x, "e4m3")
    codes = narrow.view(np.uint8)
    ours, by_ml_dtypes, by_numkong = {
        "encode": (
            lambda: fb.encode(x, "e4m3fn"),
            lambda: x.astype(dtype),
            lambda: numkong.astype(x, "e4m3"),
        ),
        "decode": (
            lambda: fb.decode(codes, "e4m3fn"),
            lambda: narrow.astype(np.float32),
            lambda: held.astype("float32"),
        ),
        "quantize": (
            lambda: fb.quantize(x, "e4m3fn"),
            lambda: x.astype(dtype).astype(np.float32),
            lambda: numkong.astype(x, "e4m3").astype("float32"),
        ),
    }[operation]
    return Contest(
        ours=ours,
        peers={"ml_dtypes": by_ml_dtypes, "NumKong": by_numkong},
        check=same_bytes,
        differences=["NumKong returns a tensor of its own, not a NumPy array."],
    )


def gfloat_format() -> Any:
    import gfloat

    return gfloat.FormatInfo(
        str(CUSTOM),
        CUSTOM.bits,
        CUSTOM.man + 1,
        bias=CUSTOM.bias,
        is_signed=True,
        domain=gfloat.Domain.Extended,
        has_nz=True,
        num_high_nans=2**CUSTOM.man - 1,
        has_subnormals=True,
        is_twos_complement=False,
    )


def custom() -> Contest:
    import gfloat
    from apytypes import APyFloatArray

    x, info = normal_values(), gfloat_format()
    peers = {
        "gfloat": lambda: gfloat.round_ndarray(info, x),
        "APyTypes": lambda: APyFloatArray.from_array(x, CUSTOM.exp, CUSTOM.man).to_numpy(),
    }
    return Contest(lambda: fb.quantize(x, CUSTOM), peers, same_values, bytes_moved=8 * ELEMENTS)


def stochastic() -> Contest:
    import gfloat

    x, info = normal_values(), gfloat_format()
    # gfloat gets its draws ready-made, while our time includes making them.
    draws = np.random.default_rng(1).integers(0, 2**RANDOM_BITS, ELEMENTS)
    mode = gfloat.RoundMode.Stochastic

    def quantize(**source: Any) -> Any:
        rounding = fb.Stochastic(bits=RANDOM_BITS, variant="half-even", **source)
        return fb.quantize(x, CUSTOM, rounding=rounding)

    def check(ours: Any, theirs: Any, peer: str) -> None:
        same_values(quantize(random=draws), theirs, peer)
        down, up = (fb.quantize(x, CUSTOM, rounding=way) for way in ("down", "up"))
        assert ((ours == down) | (ours == up)).all()

    peers = {"gfloat": lambda: gfloat.round_ndarray(info, x, mode, False, draws, RANDOM_BITS)}
    return Contest(lambda: quantize(seed=1), peers, check, bytes_moved=8 * ELEMENTS)


def shaped(density: str) -> Contest:
    x = normal_values()
    down, up = (fb.quantize(x, CUSTOM, rounding=way) for way in ("down", "up"))
    noises = fb.Stochastic(1, density=density), fb.Stochastic(1)
    ours, uniform = (partial(fb.quantize, x, CUSTOM, rounding=noise) for noise in noises)

    def check(result: Any, plain: Any, _peer: str) -> None:
        # Some densities move a representable value.
        assert ((result == down) | (result == up) | (down == up)).all()
        assert (result != plain).any()

    return Contest(ours, {"uniform noise": uniform}, check)


def jobs() -> Iterator[Job]:
    yield Job("Encode E4M3", partial(encoding, "e4m3fn"), 0.8, COPY)
    yield Job("Encode E5M2", partial(encoding, "e5m2"), 0.8, COPY)
    yield Job("Encode FP6", partial(encoding, "e3m2"))
    yield Job("Encode fp16", partial(encoding, "fp16"), 1)
    yield Job("Encode bf16", partial(encoding, "bf16"), 1)
    yield Job("Decode E4M3", partial(decoding, "e4m3fn"), 10, "PyTorch")
    yield Job("Decode E5M2", partial(decoding, "e5m2"), 1, "NumKong")
    yield Job(f"Encode E4M3, {FEW} elements", partial(few_elements, "encode"), 0.7, "ml_dtypes")
    yield Job(f"Decode E4M3, {FEW} elements", partial(few_elements, "decode"), None, "ml_dtypes")
    yield Job(
        f"Quantize to E4M3, {FEW} elements", partial(few_elements, "quantize"), None, "ml_dtypes"
    )
    yield Job(f"Quantize to {CUSTOM}", custom, 120, "gfloat")
    yield Job(f"Quantize to {CUSTOM}, stochastic", stochastic, 45, "gfloat")
    for density in ("normal", "logit-normal"):
        yield Job(f"Quantize to {CUSTOM}, {density} noise", partial(shaped, density), 1 / 3)
