"""Linear layers, `@` and its relatives."""

from collections.abc import Callable
from typing import Any

import torch

from fewbits.torch._products.site import Product, Site


def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Product:
    return Product(
        lambda site: site.multiply(input, weight.t(), bias),
        lambda result: result.numel() * weight.shape[-1],
        factors=[input],
        weights=[weight],
    )


def _multiply(site: Site, a: torch.Tensor, b: torch.Tensor, bias: Any = None) -> torch.Tensor:
    return site.multiply(a, b, bias) if site.is_weight(b) else site.multiply_from_left(a, b, bias)


def _multiply_and_add(
    site: Site, a: torch.Tensor, b: torch.Tensor, addend: torch.Tensor, beta: Any, alpha: Any
) -> torch.Tensor:
    if alpha == 1 and beta == 1:
        return _multiply(site, a, b, addend)
    product = alpha * _multiply(site, a, b)
    return product if beta == 0 else product + beta * addend


def _of_two(a: torch.Tensor, b: torch.Tensor, emulate: Callable[[Site], Any]) -> Product:
    return Product(emulate, lambda result: result.numel() * a.size(-1), factors=[a, b])


def matmul(
    input: torch.Tensor, other: Any = None, out_dtype: torch.dtype | None = None, **named: Any
) -> Product:
    """`named` takes the second operand as mm, mv and dot call it: mat2, vec and tensor."""
    b = next(iter(named.values())) if other is None else other

    def emulate(site: Site) -> torch.Tensor:
        if out_dtype is None:
            return _multiply(site, input, b)
        if site.is_weight(b):
            return site.multiply(input.to(out_dtype), b, None)
        return site.multiply_from_left(input, b.to(out_dtype), None)

    return _of_two(input, b, emulate)


def addmm(input: torch.Tensor, *pair: Any, beta: Any = 1, alpha: Any = 1, **named: Any) -> Product:
    """Also addmv and baddbmm. The sorted names of their operands are in the right order."""
    a, b = (*pair, *(named[key] for key in sorted(named)))[:2]

    return _of_two(a, b, lambda site: _multiply_and_add(site, a, b, input, beta, alpha))


def addbmm(
    input: torch.Tensor, batch1: torch.Tensor, batch2: torch.Tensor, beta: Any = 1, alpha: Any = 1
) -> Product:
    def emulate(site: Site) -> Any:
        a, b = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
        reshaped = Site(site.multiply, lambda _: site.is_weight(batch2))
        return _multiply_and_add(reshaped, a, b, input, beta, alpha)

    return Product(emulate, lambda _: batch1.numel() * batch2.shape[-1], factors=[batch1, batch2])


PRODUCTS: dict[str, Callable[..., Product]] = {
    "linear": linear,
    **dict.fromkeys(("matmul", "__matmul__", "linalg_matmul", "mm", "bmm", "mv"), matmul),
    **dict.fromkeys(("dot", "vdot"), matmul),
    "__rmatmul__": lambda b, a: matmul(a, b),
    **dict.fromkeys(("addmm", "addmm_", "addmv", "addmv_", "baddbmm", "baddbmm_"), addmm),
    **dict.fromkeys(("addbmm", "addbmm_"), addbmm),
}
