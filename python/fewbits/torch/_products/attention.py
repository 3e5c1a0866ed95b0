"""Fused attention. It multiplies activations, so it is only counted."""

from typing import Any

import torch

from fewbits.torch._products.site import Product


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *others: Any, **options: Any
) -> Product:
    def count(result: torch.Tensor) -> Any:
        keys = key.shape[-2] if not key.is_nested else key.values().shape[-2] // key.size(0)
        return (query.numel() + result.numel()) * keys

    return Product(None, count)


PRODUCTS = {"scaled_dot_product_attention": attention}
