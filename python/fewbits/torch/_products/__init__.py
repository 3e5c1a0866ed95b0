"""PyTorch's products, by the names of their functions. A new kind is one file and one row."""

import types
from collections.abc import Callable
from typing import Any

import torch

from fewbits.torch._products import attention, convolution, einsum, experts, matrices, recurrent
from fewbits.torch._products.site import Product

# Each takes the arguments of its namesake.
PRODUCTS: dict[str, Callable[..., Product]] = {
    **attention.PRODUCTS,
    **convolution.PRODUCTS,
    **einsum.PRODUCTS,
    **experts.PRODUCTS,
    **matrices.PRODUCTS,
    **recurrent.PRODUCTS,
}


def _opened(function: Any) -> Callable[..., Any]:
    """A copy of one of PyTorch's Python functions that does not hand itself to a mode whole."""
    never = dict.fromkeys(("has_torch_function", "has_torch_function_variadic"), lambda *_: False)
    copy = types.FunctionType(
        function.__code__, function.__globals__ | never, argdefs=function.__defaults__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


# Functions that are made of the products above.
COMPOSITES = {
    name: _opened(getattr(torch.nn.functional, name))
    for name in ("multi_head_attention_forward", "linear_cross_entropy")
    if hasattr(torch.nn.functional, name)
}

# Words in the names of PyTorch's other products, such as _scaled_mm and mkldnn_convolution.
_PRODUCT_WORDS = frozenset(
    (
        *("mm", "addmm", "smm", "hspmm", "sspaddmm", "matmul", "vecdot", "linear", "trilinear"),
        *("conv", "conv1d", "conv2d", "conv3d", "convolution", "rnn", "lstm", "gru"),
        *("attention", "transformer"),
    )
)
_NAMESPACES_WITHOUT_PRODUCTS = ("fewbits", "prims", "profiler", "c10d", "_c10d_functional")


def is_opaque_product(namespace: str, name: str) -> bool:
    """Whether an operator that is not in `PRODUCTS` may multiply. Another library's always may."""
    if namespace != "aten":
        return namespace not in _NAMESPACES_WITHOUT_PRODUCTS
    return any(word in _PRODUCT_WORDS for word in name.split("_"))
