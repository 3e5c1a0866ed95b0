"""Watches a reference run, and writes each operation on a tape."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import fewbits
from fewbits._recording import shapes
from fewbits._recording.callback import Call, from_float64
from fewbits._recording.memory import Memory, as_real
from fewbits._recording.operation import Operation, operation_of, tensors_in
from fewbits._recording.rules import Site
from fewbits._recording.tape import Tape, Value

_NOT_THE_USERS = tuple(
    os.path.dirname(package.__file__ or "") + os.sep for package in (torch, fewbits)
)
# Float64 holds every integer below this, and so every product of two below its root.
_LARGEST_FACTOR = 1 << 26


class RandomReferenceError(ValueError):
    """The reference draws random numbers."""


class LeftPyTorchError(BaseException):
    """The reference hands the kernel's data to something that cannot be recorded.

    It is no Exception, so that the reference's own handlers let it pass.
    """


def _users_line() -> str:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_name != "run_recorded":
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "reference"


def _mapped(function: Any, nest: Any) -> Any:
    if isinstance(nest, torch.Tensor):
        return function(nest)
    if isinstance(nest, list | tuple):
        return [_mapped(function, item) for item in nest]
    return (
        {key: _mapped(function, item) for key, item in nest.items()}
        if isinstance(nest, dict)
        else nest
    )


def _outputs(changed: list[torch.Tensor], result: Any) -> list[torch.Tensor]:
    """An operation may both write into its arguments and give new tensors."""
    return changed + [x for x in tensors_in(result) if all(x is not each for each in changed)]


class Recorder(TorchDispatchMode):
    """Small operations really run, which gives their shapes and errors. Large ones give hollow
    tensors, and whatever needs values gets those of the float64 replay."""

    def __init__(self, tape: Tape, memory: Memory) -> None:
        super().__init__()
        self.tape, self.memory = tape, memory
        self.is_busy = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports the compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation, kwargs = operation_of(func), kwargs or {}
        was_busy, self.is_busy = self.is_busy, True
        try:
            if not was_busy:
                self.tape.source = _users_line()
            return self._record(operation, args, kwargs)
        finally:
            self.is_busy = was_busy

    def values_of(self, tensor: torch.Tensor, width: torch.dtype | None = None) -> torch.Tensor:
        """A tensor like this one that holds the replay's values."""
        value = self.memory.read(tensor)
        if value.size == 0 or (value.is_exact and not self.memory.is_hollow(tensor)):
            return tensor
        return from_float64(self.tape.replay(value), tensor.dtype, width).to(tensor.device)

    def _record(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        if operation.draws(args, kwargs):
            raise RandomReferenceError(
                f"{self.tape.source}: the reference is random ({operation.name}), so no kernel can "
                "match it; pass the draws in as an input, and put modules in eval() mode"
            )
        tensors = tensors_in([args, kwargs])
        if any(x.layout != torch.strided or x.is_nested or x.is_quantized for x in tensors):
            raise LeftPyTorchError
        if operation.is_view:
            return self._view(operation, args, kwargs)
        if torch.Tag.inplace_view in operation.function.tags:
            return operation.function(*args, **kwargs)
        for tensor in operation.changed(args, kwargs):
            self.memory.prepare_to_write(tensor)
        if operation.rule is not None and self._suits_rules(operation, tensors, args):
            try:
                return self._by_rule(operation, args, kwargs, tensors)
            except shapes.NoRuleError:
                pass
        if operation.decomposition is not None and all(x.numel() > 0 for x in tensors):
            with self:
                result = operation.decomposition(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return self._by_callback(operation, args, kwargs)

    def _suits_rules(self, operation: Operation, tensors: list[torch.Tensor], args: Any) -> bool:
        if any(x.is_complex() for x in tensors) or any(isinstance(x, complex) for x in args):
            return False
        if operation.name != "cat" and any(x.numel() == 0 for x in tensors):
            return False
        # Hashes need all 64 bits, and sums of 32 bits that wrap around.
        kinds = [torch.int64, *([torch.int32] if operation.name in ("add", "sub", "rsub") else [])]
        wide = [x for x in tensors if x.dtype in kinds and not self.memory.is_hollow(x)]
        if not wide or any(x.is_floating_point() for x in tensors):
            return True
        sizes = [abs(x) for x in args if isinstance(x, int)]
        sizes += [max(int(x.max()), -int(x.min())) for x in wide if x.numel() > 0]
        return max(sizes, default=0) < _LARGEST_FACTOR

    def _view(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        base = args[0]
        result = operation.function(*args, **kwargs)
        views = tensors_in(result)
        if as_real(views[0]).dtype != as_real(base).dtype if views else False:
            return self._by_callback(operation, args, kwargs, on_bits=True)
        if operation.rule is None or base.is_complex() or base.is_neg() or base.numel() == 0:
            return result
        try:
            site = Site(self.tape, views, self._known)
            values = operation.rule(site, self.memory.read(base), *args[1:], **kwargs)
        except shapes.NoRuleError:
            return result
        for view, value in zip(
            views, values if isinstance(values, list) else [values], strict=True
        ):
            self.memory.alias(view, value)
        return result

    def _known(self, value: Value) -> torch.Tensor:
        return value.given if isinstance(value.given, torch.Tensor) else self.tape.replay(value)

    def _by_rule(
        self, operation: Operation, args: Any, kwargs: Any, tensors: list[torch.Tensor]
    ) -> Any:
        assert operation.rule is not None
        function = operation.function
        given, named = _mapped(self.memory.read, [args, kwargs])
        is_hollow = any(map(self.memory.is_hollow, tensors))
        if operation.needs_values:
            args = _mapped(
                lambda x: self.values_of(x) if x.dtype in (torch.bool, torch.uint8) else x, args
            )
        elif is_hollow or operation.may_be_large(tensors, args):
            result = self._on_meta(function, args, kwargs)
            is_hollow = is_hollow or operation.is_large(tensors, tensors_in(result))
        if operation.written:
            # The rule may yet decline, so the operation itself has to wait.
            result = args[0]
        elif is_hollow and not operation.needs_values:
            device = kwargs.get("device") or (tensors[0].device if tensors else "cpu")
            result = tree_map_only(
                torch.Tensor, lambda x: torch.empty_like(x, device=device), result
            )
        else:
            result = function(*_mapped(self._safe_indices, args) if is_hollow else args, **kwargs)
        outputs = tensors_in(result)
        if any(x.is_complex() or x.numel() == 0 for x in outputs):
            raise shapes.NoRuleError
        self.tape.dtype = outputs[0].dtype
        values = operation.rule(Site(self.tape, outputs, self._known), *given, **named)
        values = values if isinstance(values, list) else [values]
        if [x.shape for x in values] != [tuple(x.shape) for x in outputs]:
            raise shapes.NoRuleError
        if operation.written and not is_hollow:
            function(*args, **kwargs)
        for output, value in zip(outputs, values, strict=True):
            if value.dtype != output.dtype:
                value = Site(self.tape, outputs, self._known).converted(value, output.dtype)
            (self.memory.write if operation.written else self.memory.create)(
                output, value, is_hollow
            )
        return result

    def _safe_indices(self, tensor: torch.Tensor) -> torch.Tensor:
        is_garbage = self.memory.is_hollow(tensor) and not tensor.is_floating_point()
        return torch.zeros_like(tensor) if is_garbage else tensor

    @staticmethod
    def _on_meta(function: Any, args: Any, kwargs: Any) -> Any:
        def hollow(x: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

        args, kwargs = _mapped(hollow, [args, kwargs])
        if any(argument.name == "device" for argument in function._schema.arguments):
            kwargs |= {"device": torch.device("meta")}
        return function(*args, **kwargs)

    def _by_callback(
        self, operation: Operation, args: Any, kwargs: Any, on_bits: bool = False
    ) -> Any:
        function = operation.function
        tensors = tensors_in([args, kwargs])
        inputs = [self.memory.read(x) for x in tensors]
        changed = operation.changed(args, kwargs)
        if operation.name == "_local_scalar_dense":
            return self.values_of(args[0], torch.float64).item()

        def computed(arguments: Any) -> Sequence[torch.Tensor]:
            result = function(*arguments[0], **arguments[1])
            return _outputs(operation.changed(*arguments), result)

        call = Call(computed, (args, kwargs))

        def filled(x: torch.Tensor) -> torch.Tensor:
            if not operation.needs_values and not self.memory.is_hollow(x):
                return x
            values = self.values_of(x)
            return x.copy_(values) if any(x is each for each in changed) else values

        given, named = _mapped(filled, [args, kwargs])
        result = function(*given, **named)
        if on_bits:
            call.keep_types()
            result = result.clone()
        for place, output in enumerate(_outputs(changed, result)):
            if output.layout != torch.strided or output.is_nested or output.is_quantized:
                raise LeftPyTorchError
            real = as_real(output)
            is_fixed = on_bits or not real.is_floating_point() or not any(x.size for x in inputs)
            if (
                real.numel() == 0
                or (is_fixed and all(x.is_exact for x in inputs))
                or (operation.needs_values and is_fixed)
            ):
                value = self.tape.tensor(
                    real.clone(), operation.name, any(x.is_data for x in inputs)
                )
            else:
                value = self.tape.foreign(
                    operation.name, inputs, tuple(real.shape), real.dtype, call.result(place)
                )
            is_shared = any(output.untyped_storage() is x.untyped_storage() for x in tensors)
            if place < len(changed):
                self.memory.write(output, value)
            elif not is_shared:
                self.memory.create(output, value)
        return result


class Escapes(TorchFunctionMode):
    """Catches the ways to a tensor's values that pass the dispatcher by."""

    _READERS = frozenset({"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"})
    _PRINTERS = frozenset({"__repr__", "__format__"})

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name not in self._READERS or self._recorder.is_busy:
            return func(*args, **(kwargs or {}))
        with torch.utils._python_dispatch._disable_current_modes():
            value = self._recorder.memory.read(args[0])
            if (
                value.is_data
                and value.size > 1
                and name not in self._PRINTERS
                and args[0].is_floating_point()
            ):
                raise LeftPyTorchError
            return func(self._recorder.values_of(args[0]), *args[1:], **(kwargs or {}))
