"""GGUF's types, against ggml's own routines. GGML_LIBRARY names libggml-base, if it is not on the
library path; `make bench` installs it. Both sides allocate their result."""

import ctypes
import ctypes.util
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from job import ELEMENTS, Contest, Job, normal_values

import fewbits as fb

LIBRARY = os.environ.get("GGML_LIBRARY") or ctypes.util.find_library("ggml-base")
GGML: Any = LIBRARY and ctypes.CDLL(LIBRARY)
BLOCK_TYPES = [
    "q8_0",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "iq4_nl",
    "mxfp4",
    "q2_K",
    "q3_K",
    "q4_K",
    "q5_K",
    "q6_K",
    "iq4_xs",
]


def call(routine: str, source: Any, size: int, dtype: Any) -> Any:
    result = np.empty(size, dtype)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (source, result))
    getattr(GGML, routine)(*pointers, ctypes.c_int64(ELEMENTS))
    return result


def ggml_bytes(name: str, x: Any) -> Any:
    import gguf

    elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    routine = {"f16": "ggml_fp32_to_fp16_row", "bf16": "ggml_fp32_to_bf16_row"}.get(name)
    return call(routine or f"quantize_row_{name}_ref", x, ELEMENTS // elements * size, np.uint8)


def check_bits(ours: Any, theirs: Any, peer: str) -> None:
    if ours.tobytes() != theirs.tobytes():
        raise AssertionError(f"the bits differ from those of {peer}")


def prepare_decoding(name: str) -> Contest:
    import gguf

    kind = gguf.GGMLQuantizationType[name.upper()]
    GGML.ggml_quantize_init(int(kind))
    blocks = ggml_bytes(name, normal_values())
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "m.gguf"), "llama")
        writer.add_tensor("w", blocks.reshape(1024, -1), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        model = fb.open_model(folder)
    routine = {"f16": "ggml_fp16_to_fp32_row", "bf16": "ggml_bf16_to_fp32_row"}.get(name)
    return Contest(
        ours=lambda: model["w"],
        peers={
            "ggml": partial(call, routine or f"dequantize_row_{name}", blocks, ELEMENTS, np.float32)
        },
        check=check_bits,
        bytes_moved=blocks.nbytes + 4 * ELEMENTS,
    )


def prepare_cast(name: str) -> Contest:
    x = normal_values()

    def ours() -> Any:
        result = fb.block_quantize(x, name)
        return result.scales, result.codes

    def check(result: Any, theirs: Any, peer: str) -> None:
        scales, codes = (part.view(np.uint8).reshape(ELEMENTS // 32, -1) for part in result)
        if name == "q4_0":
            codes = codes[:, :16] | codes[:, 16:] << 4
        check_bits(np.hstack([scales, codes]), theirs, peer)

    return Contest(ours, {"ggml": partial(ggml_bytes, name, x)}, check, x.nbytes + x.size)


def prepare_encoding(name: str, fmt: str) -> Contest:
    x = normal_values()
    peers = {"ggml": partial(ggml_bytes, name, x)}
    return Contest(lambda: fb.encode(x, fmt), peers, check_bits, x.nbytes + 2 * x.size)


def prepare_mxfp4() -> Contest:
    x = normal_values()

    def check(result: Any, theirs: Any, peer: str) -> None:
        ours, other = result.dequantize(), call("dequantize_row_mxfp4", theirs, x.size, np.float32)
        np.testing.assert_array_equal(abs(ours - x), abs(other - x), err_msg=peer)

    return Contest(
        ours=lambda: fb.block_quantize(x, "mxfp4"),
        peers={"ggml": partial(ggml_bytes, "mxfp4", x)},
        check=check,
        bytes_moved=x.nbytes + x.size,
        differences=["ggml's MXFP4 rounds a tie toward zero, not to even, and gives no -0."],
    )


def jobs() -> Iterator[Job]:
    if not LIBRARY:
        advice = "install micromamba, or set GGML_LIBRARY to libggml-base"
        print(f"The GGUF jobs are left out: {advice}.", file=sys.stderr)
        return
    for name in ["f16", "bf16", *BLOCK_TYPES]:
        yield Job(f"GGUF {name.upper()} decode", partial(prepare_decoding, name), target=1)
    for name in ["q8_0", "q4_0"]:
        yield Job(f"GGUF {name.upper()} cast", partial(prepare_cast, name), target=5)
    yield Job("GGUF MXFP4 cast", prepare_mxfp4)
    for name, fmt in [("f16", "fp16"), ("bf16", "bf16")]:
        yield Job(f"GGUF {name.upper()} cast", partial(prepare_encoding, name, fmt), target=1)
