"""Casts and accelerator models inside PyTorch: differentiable functions, a layer, whole models."""

from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._check import ModelDiagnosis, check
from fewbits.torch._emulate import Emulation, emulate
from fewbits.torch._linear import Linear, arithmetic_of
from fewbits.torch._matmul import matmul
from fewbits.torch._quantize import quantize
from fewbits.torch._recipe import RECIPES, Recipe
from fewbits.torch._report import Report
from fewbits.torch._sensitivity import Sensitivity, sensitivity

__all__ = [
    "RECIPES",
    "Arithmetic",
    "Emulation",
    "Linear",
    "ModelDiagnosis",
    "Recipe",
    "Report",
    "Sensitivity",
    "arithmetic_of",
    "check",
    "emulate",
    "matmul",
    "quantize",
    "sensitivity",
]
