"""What takes the place of a module's methods, so that calls into a model are intercepted."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.compiler import is_compiling
from torch.nn import Linear
from torch.nn.utils.parametrize import ParametrizationList

from fewbits.torch._interception import Interception, current
from fewbits.torch._layer import layer_of
from fewbits.torch._weights import Origin, Weights

# Some libraries patch the class.
_LINEAR_FORWARD = Linear.forward if Linear.forward.__module__ == Linear.__module__ else None


def method_names(kind: type) -> list[str]:
    """`forward`, and the methods that the model's author wrote beside it, such as `encode`."""
    names = {"forward"}
    for base in kind.__mro__:
        has_forward = getattr(base, "forward", None) not in (None, torch.nn.Module.forward)
        if (base is kind or has_forward) and not base.__module__.startswith("torch.nn."):
            names.update(name for name in vars(base) if not hasattr(torch.nn.Module, name))
    return sorted(
        name
        for name in names
        if not name.startswith("__") and inspect.isfunction(inspect.getattr_static(kind, name))
    )


class Method:
    """An attribute of the module itself, which leaves its class, hooks and state dict alone.

    Hooks would miss `model.forward(x)`, and are not run after a KeyboardInterrupt.
    """

    def __init__(self, module: torch.nn.Module, name: str) -> None:
        self.module, self.__name__ = module, name
        self.replaced: Callable[..., Any] | None = vars(module).get(name)

    @property
    def __wrapped__(self) -> Any:
        """For `inspect.signature`, by which libraries choose a model's arguments."""
        return self.replaced or getattr(type(self.module), self.__name__).__get__(self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or get_eval_frame_callback() is not None:
            # torch.compile gives up on a function for good, and that should not be this one.
            return self._trace_or_call(args, kwargs)
        module = self.module
        if type(module) is Linear and self.replaced is None and len(args) == 1 and not kwargs:
            layer, interception = layer_of(module), current()
            if layer is not None and interception is not None and Linear.forward is _LINEAR_FORWARD:
                result = interception.infer_linear(layer, module, args[0])
                if result is not None:
                    return result
        return self._call(args, kwargs)

    def _trace_or_call(self, args: Any, kwargs: Any) -> Any:
        outer = current()
        layer = layer_of(self.module)
        # A recipe's report and history are Python's, so no graph can hold them.
        is_traceable = layer is None or not layer.run.has_recipe
        if is_compiling() and is_traceable and (outer is None or outer.weights.is_traced):
            with _OneGraphOrNone():
                return self._call(args, kwargs)
        return _call_eagerly(self, args, kwargs)

    def _call_original(self, args: Any, kwargs: Any) -> Any:
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return getattr(type(self.module), self.__name__)(self.module, *args, **kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        module, interception = self.module, current()
        layer = layer_of(module)
        if layer is None:  # A method that was kept beyond `undo`.
            return self._call_original(args, kwargs)
        if interception is None:
            interception = Interception(layer, Weights())
            interception.weights.mark([*args, *kwargs.values()], None)
            interception.weights.register_all(self.module)
            return interception.run(self._call, (args, kwargs), {})

        # A parametrization makes the weight. Its products are not the layer's.
        makes_weight = isinstance(module, ParametrizationList)
        outer = interception.layer, interception.attention_count
        interception.layer, interception.attention_count = layer, 0
        try:
            if module._parameters or module._buffers:
                interception.is_paused = True
                interception.weights.register(module)  # So a tied weight is its user's.
            interception.is_paused = makes_weight
            result = self._call_original(args, kwargs)
            if makes_weight:
                is_skipped = layer.arithmetic is None or bool(layer.skipped)
                interception.weights.mark([result], Origin(layer, is_skipped))
            return result
        finally:
            interception.layer, interception.attention_count = outer
            interception.is_paused = False


class _OneGraphOrNone:
    """torch.compile cannot break a graph inside a context of this kind, so it runs the whole call
    eagerly instead. What is known of weights could not pass from one graph to the next."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


_call_eagerly = torch.compiler.disable(Method._call)
