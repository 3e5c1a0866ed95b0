"""What the recorder needs to know of one of PyTorch's operations."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from fewbits._recording import batch_norm
from fewbits._recording.rules import RULES, Rule

# Beyond this many elements, or multiply-adds, a result is not computed while it is recorded.
LARGE = 1 << 18
_LARGE_PRODUCT = 1 << 24
_PRODUCTS = frozenset({"mm", "bmm", "addmm", "baddbmm", "convolution", "_scaled_mm"})
# PyTorch's compilers keep these whole, but their parts are what a kernel gets wrong.
_ALSO_DECOMPOSED = frozenset(
    {
        *("native_group_norm", "native_batch_norm", "_native_batch_norm_legit_no_training"),
        "_native_batch_norm_legit",
        *("native_layer_norm_backward", "_fused_rms_norm", "leaky_relu", "hardtanh"),
    }
)

# Their parts are hundreds of steps of index arithmetic, which no kernel shares.
_KEPT_WHOLE = ("grid_sampler", "upsample", "affine_grid")


@functools.cache
def _decompositions() -> Any:
    return core_aten_decompositions()


@dataclass(frozen=True)
class Operation:
    function: Any
    name: str  # Without the underscore of a form that works in place.
    rule: Rule | None
    decomposition: Callable[..., Any] | None
    written: tuple[tuple[int, str], ...]  # The place and the name of each argument that it changes.
    is_view: bool
    needs_values: bool  # Its result is a Python value, or has a shape that depends on values.

    def changed(self, args: Any, kwargs: Any) -> list[torch.Tensor]:
        found = [
            args[place] if place < len(args) else kwargs.get(name) for place, name in self.written
        ]
        return tensors_in(found)

    def draws(self, args: Any, kwargs: Any) -> bool:
        """Whether this call takes random numbers."""
        if torch.Tag.nondeterministic_seeded not in self.function.tags:
            return False
        arguments = self.function._schema.arguments
        given = {each.name: each.default_value for each in arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        rate = given.get("dropout_p", given.get("dropout", given.get("p")))
        is_off = given.get("train", given.get("training")) is False
        return not is_off and not (isinstance(rate, float) and rate == 0)

    def may_be_large(self, tensors: list[torch.Tensor], args: Any) -> bool:
        if not tensors:
            sizes = [x for x in args if isinstance(x, list | tuple)]
            return any(math.prod(size) > LARGE for size in sizes)
        largest = sorted((x.numel() for x in tensors), reverse=True)
        return largest[0] > LARGE or (
            len(largest) > 1
            and largest[0] * largest[1] > LARGE
            and (self.name in _PRODUCTS or any(x.shape != tensors[0].shape for x in tensors))
        )

    def is_large(self, tensors: list[torch.Tensor], results: list[torch.Tensor]) -> bool:
        size = max(x.numel() for x in [*tensors, *results])
        if self.name in _PRODUCTS:
            return bool(
                math.sqrt(math.prod(x.numel() for x in [*tensors[-2:], results[0]]))
                > _LARGE_PRODUCT
                or size > LARGE
            )
        return bool(size > LARGE)


def tensors_in(nest: Any) -> list[torch.Tensor]:
    if isinstance(nest, torch.Tensor):
        return [nest]
    if isinstance(nest, list | tuple):
        return [tensor for item in nest for tensor in tensors_in(item)]
    return tensors_in(list(nest.values())) if isinstance(nest, dict) else []


@functools.cache
def operation_of(function: Any) -> Operation:
    schema = function._schema
    name: str = schema.name.partition("::")[2]
    written = tuple(
        (place, argument.name)
        for place, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )
    is_in_place = [place for place, _ in written] == [0]
    if is_in_place:
        name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    is_view = function.is_view or name in ("_unsafe_view", "lift_fresh")
    rule = (
        RULES.get(name) if function.namespace == "aten" and (is_in_place or not written) else None
    )
    decomposition = None
    is_plain = not written or name == "_native_batch_norm_legit"  # It writes only its statistics.
    if not is_view and is_plain and not name.lstrip("_").startswith(_KEPT_WHOLE):
        table = decomposition_table if name in _ALSO_DECOMPOSED else _decompositions()
        if function in table:  # Its `get` finds nothing.
            decomposition = table[function]
    if function.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        # Inference mode hands over what is otherwise taken apart before we see it.
        rule, decomposition, is_view = None, function.decompose, False
    if function is batch_norm.FUNCTION:
        decomposition = batch_norm.decomposed
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return Operation(
        function, name, rule, decomposition, written, is_view, bool(tags & set(function.tags))
    )
