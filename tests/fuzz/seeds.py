"""Writes each fuzzer's first inputs: python seeds.py FOLDER."""

import io
import json
import math
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np

import fewbits as fb

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"

SPELLINGS = [
    "e6m9,bias=31,specials=none,subnormals=off",
    "binary8p4se",
    "torch.float8_e4m3fn",
    "f143@2^-2,overflow=ieee",
    "e4m3fn@1/448,rounding=toward-zero",
    "bf16@auto-row,rounding=stochastic,seed=0x7",
    "mxfp8-e4m3",
    "h100,promote=128",
    "a100,partials=fp16,split_k=4",
    "fp16/16,rounding=up",
    "(64, 128)",
    "models\\model.safetensors:layer:0",
]

CASE = """version = 1
[tensors]
x = "x.npy"
w = "x.safetensors:a"
q = { file = "x.bin", dtype = "e4m3fn", shape = [4, 4], scales = "x.npy", block = [1, 1] }
[[stage]]
name = "up"
op = "matmul"
inputs = ["x", "w"]
operands = ["fp16", "e4m3fn@auto"]
accumulate = "h100,promote=128"
output = "bf16"
actual = { file = "x.bin", dtype = "e4m3fn" }
[[stage]]
name = "act"
op = "gelu-tanh"
inputs = ["up"]
output = "fp16"
reference = "x.npy"
"""


def npy_files():
    for descr in ["<f4", ">f8", "<f2", "|b1", "<c8", ">i2", "|V1", "|V2"]:
        for version, order in [((1, 0), "C"), ((2, 0), "F"), ((3, 0), "C")]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.zeros((2, 3), descr, order), version)
            yield file.getvalue()


def npz_files():
    members = list(npy_files())
    for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
        for zip64 in [False, True]:
            file = io.BytesIO()
            with zipfile.ZipFile(file, "w", method) as archive:
                for index in [0, 4]:
                    with archive.open(f"{index}.npy", "w", force_zip64=zip64) as member:
                        member.write(members[index])
            yield file.getvalue()


def safetensors_files():
    yield b'{"metadata":{"total_size":4},"weight_map":{"w":"model-1.safetensors"}}'
    yield b'{"a":{"dtype":"F6_E3M2","shape":[2,2],"data_offsets":[0,3]}}\nabc'
    for path in FIXTURES.rglob("*.safetensors"):
        content = path.read_bytes()
        end = 8 + struct.unpack_from("<Q", content)[0]
        yield content
        yield content[8:end] + b"\n" + content[end:]


def gguf_files():
    for kind in [0, 1, 2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 23, 30, 39]:
        header = b"GGUF" + struct.pack("<IQQ", 3, 1, 2)
        header += struct.pack("<Q17sII", 17, b"general.alignment", 4, 8)
        header += struct.pack("<Q1sIIQQ2s", 1, b"t", 9, 8, 1, 2, b"ab")
        yield header + struct.pack("<Q1sIQQIQ", 1, b"w", 2, 256, 1, kind, 0) + bytes(range(256)) * 5


def configured_files():
    def model(settings, **parts):
        header, data = {}, b""
        for name, (dtype, shape, *content) in parts.items():
            size = math.prod(shape) * (4 if "32" in dtype else 1)
            offsets = [len(data), len(data) + size]
            entry = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
            header["a." + name.replace("weight__", "weight.")] = entry
            data += b"".join(content).ljust(size, b"\0")
        key = "quantization_config" if "quant_method" in settings else "quantization"
        return f"{json.dumps({key: settings})}\n{json.dumps(header)}\n".encode() + data

    fp8, scales = ("F8_E4M3", [3, 16]), ("F32", [2, 8])
    yield model({"quant_method": "fp8", "weight_block_size": [2, 2]}, weight=fp8, scale=scales)
    yield model(
        {"quant_method": "mxfp4"}, e_blocks=("U8", [1, 2, 1, 16]), e_scales=("U8", [1, 2, 1])
    )
    for method, shape in [("gptq", [2, 8]), ("awq", [16, 1])]:
        parts = {"qweight": ("I32", shape), "qzeros": ("I32", [2, 1]), "scales": scales}
        index = {"g_idx": ("I32", [16], b"\1")} if method == "gptq" else {}
        yield model({"quant_method": method, "group_size": 8}, **parts, **index)
    yield model({"bits": 3, "group_size": 4}, weight=("U32", [2, 3]), scales=scales, biases=scales)
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 2}
    yield model(settings, weight=("U8", [3, 16]), weight_scale=fp8, weight_scale_2=("F32", []))
    weights = {"num_bits": 4, "group_size": 2, "symmetric": False}
    groups = {target: {"targets": [target], "weights": weights} for target in ["Linear", "re:.*a$"]}
    yield model(
        {"quant_method": "compressed-tensors", "config_groups": groups},
        weight_packed=("I32", [2, 2]),
        weight_shape=("I32", [2], struct.pack("<2i", 2, 15)),
        weight_scale=scales,
        weight_zero_point=("I32", [1, 8]),
    )
    table = fb.decode(np.arange(16), "nf4").tobytes()
    state = b'{"shape": [3, 5], "blocksize": 4, "nested_offset": 0.5}'
    yield model(
        {"quant_method": "bitsandbytes"},
        weight=("U8", [8, 1]),
        weight__absmax=("U8", [4]),
        weight__quant_map=("F32", [16], table),
        weight__nested_absmax=("F32", [1]),
        weight__nested_quant_map=("F32", [256]),
        **{"weight.quant_state.bitsandbytes__nf4": ("U8", [len(state)], state)},
    )


def main(folder):
    seeds = {
        "npy": npy_files(),
        "npz": npz_files(),
        "safetensors": safetensors_files(),
        "gguf": gguf_files(),
        "configuration": configured_files(),
        "text": (bytes([parser]) + text.encode() for parser in range(6) for text in SPELLINGS),
        "case": [CASE.encode(), *(path.read_bytes() for path in FIXTURES.rglob("*.toml"))],
    }
    for target, contents in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(contents):
            (folder / target / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
