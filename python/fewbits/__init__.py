"""Exact low-precision arithmetic for machine learning."""

import copyreg as _copyreg

from fewbits import _core, _cuda, popart, testing
from fewbits._check import check
from fewbits._core import (
    Format,
    Mlp,
    Quantized,
    Stochastic,
    block_quantize,
    choose_scale,
    decode,
    encode,
    geglu,
    gelu,
    hadamard,
    instruction_set,
    matmul,
    pack,
    quantize,
    scaled_mm,
    set_threads,
    silu,
    swiglu,
    unpack,
)
from fewbits._diagnosis import Comparison, Diagnosis, compare, diagnose
from fewbits._files import load, load_quantized, save
from fewbits._models import Export, Model, export, open_model

_cuda.load_back_end()

# Process pools send functions by name. The type belongs to our own nanobind domain.
_copyreg.pickle(type(gelu), lambda function: function.__name__)

__version__ = _core.version()
__all__ = [
    "Comparison",
    "Diagnosis",
    "Export",
    "Format",
    "Mlp",
    "Model",
    "Quantized",
    "Stochastic",
    "block_quantize",
    "check",
    "choose_scale",
    "compare",
    "decode",
    "diagnose",
    "encode",
    "export",
    "geglu",
    "gelu",
    "hadamard",
    "instruction_set",
    "load",
    "load_quantized",
    "matmul",
    "open_model",
    "pack",
    "popart",
    "quantize",
    "save",
    "scaled_mm",
    "set_threads",
    "silu",
    "swiglu",
    "testing",
    "unpack",
]
