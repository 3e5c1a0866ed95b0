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
# Unique among live objects, as `id` is. That one runs audit hooks, which some libraries install.
identity = object.__hash__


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


class Weights:
    def __init__(self) -> None:
        self.is_traced: bool = torch.compiler.is_compiling()
        # Weak, so that a converted weight is freed as early as ever. An entry may outlive its
        # tensor, and then says nothing of another with that id.
        self.by_id: dict[int, tuple[weakref.ref[torch.Tensor], Origin]] = {}
        # A trace holds no memory, and has no ids.
        self._traced: dict[torch.Tensor, Origin | None] = {}

    def origin(self, value: Any) -> Origin | None:
        if not self.is_traced:
            entry = self.by_id.get(identity(value))
            return entry[1] if entry is not None and entry[0]() is value else None
        if not isinstance(value, torch.Tensor):
            return None
        if value in self._traced:
            return self._traced[value]
        return _LOST if value._base is None else self.origin(value._base)

    def _set(self, tensor: torch.Tensor, origin: Origin | None) -> None:
        if self.is_traced:
            self._traced[tensor] = origin
        elif origin is None:
            self.by_id.pop(identity(tensor), None)
        else:
            self.by_id[identity(tensor)] = weakref.ref(tensor), origin

    def is_weight(self, value: Any) -> bool:
        origin = self.origin(value)
        if origin is _LOST:
            torch._dynamo.graph_break("fewbits cannot tell whether an operand is a weight")
        return origin is not None and origin.layer is not None

    def mark(self, values: Iterable[Any], origin: Origin | None) -> None:
        for tensor in tensors_in(values):
            # An operation in place, or one that returns its argument, leaves a parameter a weight.
            if not isinstance(tensor, torch.nn.Parameter):
                self._set(tensor, origin)

    def register(self, module: torch.nn.Module) -> None:
        """Notes the module's tensors as they are now: `functional_call` may have replaced them."""
        if (layer := layer_of(module)) is None:
            return
        for buffer in module._buffers.values():
            if buffer is not None:
                self._set(buffer, _CONSTANT)
        for name, weight in own_weights(module) if module._buffers else module._parameters.items():
            if weight is None:
                continue
            is_skipped = layer.arithmetic is None or name in layer.skipped
            if self.is_traced:
                self._traced[weight] = Origin(layer, is_skipped, name)
                continue
            entry = layer.entries.get(name)
            if entry is None or entry[0]() is not weight or entry[1].is_skipped != is_skipped:
                entry = layer.entries[name] = weakref.ref(weight), Origin(layer, is_skipped, name)
            self.by_id[identity(weight)] = entry

    def register_all(self, model: torch.nn.Module) -> None:
        if self.is_traced:
            for module in model.modules():
                self.register(module)
            return
        # The same order, in a third of the time.
        waiting: list[Any] = [model]
        seen = {None}
        while waiting:
            if (module := waiting.pop()) not in seen:
                seen.add(module)
                if module._parameters or module._buffers:
                    self.register(module)
                waiting.extend(reversed(module._modules.values()))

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
