"""Grouped products, as fused experts use them. Each expert has its own product and scales."""

from collections.abc import Callable
from typing import Any

import torch

from fewbits.torch._products.site import Product, Site, UnsupportedError


def grouped_mm(
    input: torch.Tensor,
    mat2: torch.Tensor,
    offs: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Product:
    """Expert i takes the rows of `input` that end at `offs[i]`, or else its matrix i."""

    def emulate(site: Site) -> torch.Tensor:
        if mat2.ndim != 3 or not site.is_weight(mat2) or (input.ndim == 2) == (offs is None):
            raise UnsupportedError("its second operand is not a stack of one weight per group")
        x = input.to(out_dtype or input.dtype)
        groups: Any = x if offs is None else x.tensor_split(offs.tolist())
        results = [
            site.multiply(groups[i], weight, None if bias is None else bias[i])
            for i, weight in enumerate(mat2.unbind())
        ]
        if offs is None:
            return torch.stack(results)
        # Rows beyond the last offset belong to no expert.
        return torch.cat([*results, results[0].new_zeros(len(groups[-1]), mat2.shape[-1])])

    def count(result: torch.Tensor) -> Any:
        # Two matrices are grouped along k.
        outputs = result[0].numel() if input.ndim == mat2.ndim == 2 else result.numel()
        return outputs * input.shape[-1]

    return Product(emulate, count, factors=[input, mat2])


PRODUCTS: dict[str, Callable[..., Product]] = {
    "_grouped_mm": grouped_mm,
    # The operator that transformers uses where PyTorch's does not serve.
    "grouped_mm_fallback": grouped_mm,
}
