"""Checkpointing that a library does with an autograd.Function of its own, as DeepSpeed does.

Its forward runs a function without gradients, and its backward runs it again with them. So an
emulated product within a Function's forward has that Function's backward watched. One that is
written by hand multiplies without gradients, and is left alone.
"""

import copy
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils.checkpoint import CheckpointFunction

from fewbits.torch._history import History
from fewbits.torch._interception import Interception, current
from fewbits.torch._layer import Layer
from fewbits.torch._methods import Method
from fewbits.torch._run import ENDED, Run, checkpointing, live_runs
from fewbits.torch._weights import Weights, tensors_in

_APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__
_ATTRIBUTE = "_fewbits_watch"


def _signature(name: str, args: Any) -> Hashable:
    return name, *((x.shape, x.stride()) for x in tensors_in(args) if x.layout == torch.strided)


class _Recomputation(Interception):
    """Sees a backward pass, and emulates only what it computes anew."""

    def __init__(self, layer: Layer, weights: Weights, products: set[Hashable]) -> None:
        # With create_graph, all of a backward has gradients, so only the forward's products count.
        self._products = products if torch.is_grad_enabled() else None
        # A copy, which tells the backward's own code from that of the modules that it calls.
        self._own_layer = copy.copy(layer)
        super().__init__(self._own_layer, weights)

    def _operate(self, namespace: str, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        is_anew = torch.is_grad_enabled() and (
            self._products is None or _signature(name, args) in self._products
        )
        if is_anew or self.layer is not self._own_layer:
            return super()._operate(namespace, name, func, args, kwargs)
        result = func(*args, **kwargs)
        self.weights.follow(name, tensors_in([*args, *kwargs.values()]), result)
        return result

    def infer_linear(self, layer: Layer, module: Any, x: Any) -> None:
        return None

    def _emulating(self, name: str, args: Any) -> bool:
        if self.layer.run not in live_runs:
            raise RuntimeError(ENDED)
        return super()._emulating(name, args)


class _Watch:
    """Of one call of a Function."""

    def __init__(self) -> None:
        # The runs that the forward used, each with its history before.
        self._used: dict[Run, History] = {}
        self.products: set[Hashable] = set()
        self._inside: tuple[Layer, Weights] | None = None
        self._parts: list[tuple[Layer, Weights]] = []

    def note(self, interception: Interception, caller: Layer | None) -> None:
        """`caller` is the layer whose code called the Function, if the same call of a model did."""
        run, replayed = interception.layer.run, checkpointing.replayed or {}
        if run not in self._used:
            self._used[run] = dict(replayed.get(run, run.history))
        if caller is not None:
            self._inside = caller, interception.weights
        if not self._parts or self._parts[-1][1] is not interception.weights:
            self._parts.append((interception.layer, interception.weights))

    def attach(self, ctx: Any) -> None:
        """Hooks would not do, since none runs after an error."""
        setattr(ctx, _ATTRIBUTE, self)
        node = weakref.ref(ctx)
        for name in ("apply", "apply_boxed"):
            if (backward := getattr(type(ctx), name, None)) is not None:
                setattr(ctx, name, lambda *grads, own=backward: self._run(own, (node(), *grads)))

    def _run(self, backward: Callable[..., Any], args: Any) -> Any:
        ended = [part for part in self._parts if part[0].run not in live_runs]
        # A module returns to its emulation by itself, but a function in a `forward` does not.
        place = ended[0] if ended else self._inside
        outer = checkpointing.replayed
        checkpointing.replayed = {run: dict(history) for run, history in self._used.items()}
        try:
            if place is None or (current() is not None and not ended):
                return backward(*args)
            return _Recomputation(*place, self.products).run(backward, args, {})
        finally:
            checkpointing.replayed = outer


def _context_in(forward: FrameType) -> Any:
    """A decorator's frame has it among its *args."""
    for value in forward.f_locals.values():
        first = value[0] if type(value) is tuple and value else value
        if isinstance(first, BackwardCFunction):
            return first
    return None


def _watch_until_set_up(function: Any) -> _Watch:
    """A Function with `setup_context` shows its context only after its forward."""
    original = function.setup_context
    if (watch := getattr(original, _ATTRIBUTE, None)) is not None:
        return watch  # type: ignore[no-any-return]
    watch = _Watch()

    def setup_context(ctx: Any, inputs: Any, output: Any) -> Any:
        function.setup_context = staticmethod(original)
        watch.attach(ctx)
        return original(ctx, inputs, output)

    setattr(setup_context, _ATTRIBUTE, watch)
    function.setup_context = staticmethod(setup_context)
    return watch


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def watch_enclosing_functions(interception: Interception, name: str, args: Any) -> bool:
    """Whether one of them is to have a backward pass."""
    is_training, is_same_call = False, True
    without_caller: list[_Watch] = []
    for frame in _frames():
        code, outer = frame.f_code, frame.f_back
        if code is Method._call.__code__ or code is Interception.run.__code__:
            is_start = code is Interception.run.__code__
            if is_same_call and without_caller:
                caller = frame.f_locals["self"].layer if is_start else frame.f_locals["layer"]
                while without_caller:
                    without_caller.pop().note(interception, caller)
            is_same_call = is_same_call and not is_start
        if outer is None or outer.f_code is not _APPLY:
            continue
        function, ctx = outer.f_locals["cls"], _context_in(frame)
        if function is CheckpointFunction:
            continue
        if ctx is None and function.setup_context is not torch.autograd.Function.setup_context:
            watch = _watch_until_set_up(function)
            needs_grad = any(x.requires_grad for x in tensors_in(outer.f_locals["args"]))
        elif ctx is not None:
            if (watch := getattr(ctx, _ATTRIBUTE, None)) is None:  # type: ignore[assignment]
                watch = _Watch()
                watch.attach(ctx)
            needs_grad = any(ctx.needs_input_grad)
        else:
            continue
        is_training = is_training or needs_grad
        watch.note(interception, None)
        watch.products.add(_signature(name, args))
        without_caller.append(watch)
    return is_training
