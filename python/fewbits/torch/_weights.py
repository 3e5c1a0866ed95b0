"""Tells weights from activations while a model runs.

A weight is a parameter, a matrix among the buffers of the state dict, or anything that is made of
those and of constants alone: a slice, a transpose, a cast, a pruned or a merged weight.
"""

import dataclasses
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from fewbits.torch._layer import Layer, layer_of

# Their other arguments give only a type or a shape.
_MADE_OF_THE_FIRST = ("to", "type_as", "expand_as", "view_as", "reshape_as")
_LOOK_UPS = ("__getitem__", "index", "index_select", "gather")
# Looked up in a stack of matrices, a weight stays one. Rows of a table are activations.
_AXES_OF_A_STACK = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """A weight of `layer`, or a constant if that is None. Activations have no origin."""

    layer: Layer | None
    is_skipped: bool = False
    # Of the layer's own parameter or buffer that it is made of.
    name: str = "weight"


_CONSTANT = Origin(None)
# torch.compile hides some operations from a mode, such as `.T`, so a trace can lose a tensor.
_LOST = Origin(None)


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found.extend(tensors_in(value))
    return found


def own_weights(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for name, parameter in module._parameters.items():
        if parameter is not None:
            yield name, parameter
    for name, buffer in module._buffers.items():
        is_saved = buffer is not None and name not in module._non_persistent_buffers_set
        if is_saved and (torch.nn.parameter.is_lazy(buffer) or buffer.ndim > 1):
            yield name, buffer


class _WeakOrigins:
    """By each tensor's identity, so that a converted weight is freed as early as ever."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[weakref.ref[torch.Tensor], Origin | None]] = {}

    def __contains__(self, tensor: torch.Tensor) -> bool:
        entry = self.by_id.get(id(tensor))
        return entry is not None and entry[0]() is tensor

    def get(self, tensor: torch.Tensor) -> Origin | None:
        entry = self.by_id.get(id(tensor))
        return entry[1] if entry is not None and entry[0]() is tensor else None

    def __setitem__(self, tensor: torch.Tensor, origin: Origin | None) -> None:
        self.by_id[id(tensor)] = weakref.ref(tensor), origin


class Weights:
    def __init__(self) -> None:
        self.is_traced: bool = torch.compiler.is_compiling()
        # A trace holds no memory.
        self._origins: Any = {} if self.is_traced else _WeakOrigins()

    def origin(self, value: Any) -> Origin | None:
        if not isinstance(value, torch.Tensor):
            return None
        if not self.is_traced or value in self._origins:
            return self._origins.get(value)  # type: ignore[no-any-return]
        return _LOST if value._base is None else self.origin(value._base)

    def is_activation(self, value: Any) -> bool:
        """Outside a trace."""
        return isinstance(value, torch.Tensor) and self._origins.get(value) is None

    def unmark(self, result: Any) -> None:
        """Outside a trace, notes that the result of an operation is an activation."""
        if id(result) in self._origins.by_id:
            self.mark([result], None)

    def is_weight(self, value: Any) -> bool:
        origin = self.origin(value)
        if origin is _LOST:
            torch._dynamo.graph_break("fewbits cannot tell whether an operand is a weight")
        return origin is not None and origin.layer is not None

    def mark(self, values: Iterable[Any], origin: Origin | None) -> None:
        for tensor in tensors_in(values):
            is_news = origin is not None or self.is_traced or tensor in self._origins
            # An operation in place, or one that returns its argument, leaves a parameter a weight.
            if is_news and not isinstance(tensor, torch.nn.Parameter):
                self._origins[tensor] = origin

    def register(self, module: torch.nn.Module) -> None:
        """Notes the module's tensors as they are now: `functional_call` may have replaced them."""
        if not (module._parameters or module._buffers) or (layer := layer_of(module)) is None:
            return
        for buffer in module._buffers.values():
            if buffer is not None:
                self._origins[buffer] = _CONSTANT
        for name, weight in own_weights(module):
            known = None if self.is_traced else self._origins.get(weight)
            if known is not None and known.layer is layer and known.name == name:
                continue
            is_skipped = layer.arithmetic is None or name in layer.skipped
            self._origins[weight] = Origin(layer, is_skipped, name)

    def follow(self, name: str, inputs: list[torch.Tensor], result: Any) -> None:
        """Gives the result of an operation that is no product its origin."""
        changed = inputs[:1] if name == "__setitem__" else [result]
        is_stack = name in _LOOK_UPS and inputs[0].ndim >= _AXES_OF_A_STACK
        origin: Origin | None = _CONSTANT
        for tensor in inputs[:1] if is_stack or name in _MADE_OF_THE_FIRST else inputs:
            found = self.origin(tensor)
            if found is None or name == "embedding":
                origin = None
                break
            if origin is _CONSTANT or found is _LOST:
                origin = found
        self.mark(changed, origin)
