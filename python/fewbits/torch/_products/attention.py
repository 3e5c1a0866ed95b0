"""Fused attention, as its two products and a float32 softmax."""

import math
from typing import Any

import torch

from fewbits.torch._products.site import Product, Site, UnsupportedError


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Product:
    def emulate(site: Site) -> torch.Tensor:
        if query.is_nested:
            raise UnsupportedError("an operand is nested")
        if type(attn_mask).__module__.startswith("torch.nn.attention"):
            raise UnsupportedError("its mask holds no values")
        keys, values = key, value
        if enable_gqa:
            keys = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
            values = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
        scores = site.multiply(query.float(), keys.mT, None)
        scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
        if is_causal:
            later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
            scores = scores.masked_fill(later, -math.inf)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            scores = scores.masked_fill(~attn_mask, -math.inf)
        elif attn_mask is not None:
            scores = scores + attn_mask.float()
        # As in PyTorch, a query that may see no key gets zeros.
        is_blind = (scores == -math.inf).all(-1, keepdim=True)
        shares = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
        shares = torch.dropout(shares, dropout_p, True)
        return site.multiply(shares, values, None).to(query.dtype)

    def count(result: torch.Tensor) -> Any:
        keys = key.shape[-2] if not key.is_nested else key.values().shape[-2] // key.size(0)
        return (query.numel() + result.numel()) * keys

    # Without factors, since even a learnt query counts as an activation here.
    return Product(emulate, count)


PRODUCTS = {"scaled_dot_product_attention": attention}
