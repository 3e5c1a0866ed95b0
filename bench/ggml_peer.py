"""ggml's product of a stored weight and float32 rows, from libggml-cpu beside libggml-base."""

import ctypes
from ctypes import c_bool, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from job import Run
from jobs_gguf import GGML, LIBRARY

# enum ggml_type
TYPES = {"fp32": 0, "q8_0": 8, "bf16": 30}


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _new(function: Any, *arguments: Any) -> c_void_p:
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def ggml_product(x: Any, weight: Any, stored_as: str) -> Run:
    """x @ weight.T. ggml casts x to the weight's type at each call."""
    base = Path(str(LIBRARY))
    cpu = ctypes.CDLL(str(base.with_name(base.name.replace("base", "cpu"))))
    backend = _new(cpu.ggml_backend_cpu_init)
    cpu.ggml_backend_cpu_set_n_threads(backend, 1)
    context = _new(GGML.ggml_init, _InitParams(2 * (weight.nbytes + x.nbytes), None, False))

    def tensor_of(values: Any, name: str) -> c_void_p:
        rows, length = map(c_int64, values.shape)
        tensor = _new(GGML.ggml_new_tensor_2d, context, TYPES[name], length, rows)
        source, data = c_void_p(values.ctypes.data), _new(GGML.ggml_get_data, tensor)
        GGML.ggml_quantize_chunk(TYPES[name], source, data, c_int64(0), rows, length, None)
        return tensor

    result = _new(GGML.ggml_mul_mat, context, tensor_of(weight, stored_as), tensor_of(x, "fp32"))
    graph = _new(GGML.ggml_new_graph, context)
    GGML.ggml_build_forward_expand(graph, result)
    floats = ctypes.cast(_new(GGML.ggml_get_data, result), ctypes.POINTER(ctypes.c_float))
    sums = np.ctypeslib.as_array(floats, (len(x), len(weight)))

    def run() -> Any:
        GGML.ggml_backend_graph_compute(backend, graph)
        return sums.copy()

    return run
