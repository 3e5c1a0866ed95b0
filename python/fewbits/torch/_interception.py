"""Sees every operation of an emulated model, and replaces the products that have a weight."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fewbits.torch._layer import Layer
from fewbits.torch._matmul import multiply
from fewbits.torch._number_types import arithmetic_dtype
from fewbits.torch._products import COMPOSITES, PRODUCTS, is_opaque_product
from fewbits.torch._products.site import Site, UnsupportedError
from fewbits.torch._weights import Weights, tensors_in


class _Thread(threading.local):
    def __init__(self) -> None:
        self.interception: Interception | None = None


_thread = _Thread()


def current() -> "Interception | None":
    """The one that sees the calling code, if any."""
    found = _thread.interception
    return None if found is None or found.is_paused else found


class Interception(TorchFunctionMode):
    """Lasts for one outermost call into a model. PyTorch's fused fast paths give way to it."""

    def __init__(self, layer: Layer, weights: Weights) -> None:
        super().__init__()
        self.layer, self.weights, self.is_paused = layer, weights, False

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, _thread.interception = _thread.interception, self
        try:
            with self:
                return function(*args, **kwargs)
        finally:
            _thread.interception = outer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A compiled function may be called by a model that runs eagerly.
        handle = Interception._handle if self.weights.is_traced else _handle_eagerly
        return handle(self, func, args, kwargs or {})

    def _handle(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.is_paused:
            return func(*args, **kwargs)
        namespace, name = _identify(func)
        if name in COMPOSITES:
            with self:
                return COMPOSITES[name](*args, **kwargs)
        if self.weights.is_traced and _is_python_method(func):
            func = functools.partial(_call_method, name)
        self.is_paused = True
        try:
            return self._operate(namespace, name, func, args, kwargs)
        except UnsupportedError as error:
            raise ValueError(
                f"emulate cannot compute {name} in {self.layer.describe()}: {error}. "
                "Name the module or its weight in skip to leave it to PyTorch"
            ) from None
        finally:
            self.is_paused = False

    def _operate(self, namespace: str, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if namespace == "fewbits" and name == "matmul":
            result = func(*args, **kwargs)
            self.layer.tally.add(result.numel() * args[0].shape[-1], True)
            return result
        if name in PRODUCTS and namespace in ("aten", "transformers"):
            return self._multiply(name, func, args, kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        if is_opaque_product(namespace, name) and self.layer.arithmetic is not None:
            matrices = [tensor for tensor in inputs if tensor.ndim > 1]
            is_packed = any(isinstance(value, torch.ScriptObject) for value in args)
            if is_packed or any(self._owner(tensor) is not None for tensor in matrices):
                raise UnsupportedError("its arithmetic is hidden inside one operator")
        result = func(*args, **kwargs)
        self.weights.follow(name, inputs, result)
        return result

    def _owner(self, tensor: torch.Tensor) -> Layer | None:
        """The layer of a weight that is not skipped."""
        origin = self.weights.origin(tensor)
        return None if origin is None or origin.is_skipped else origin.layer

    def _multiply(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        options = {key: value for key, value in kwargs.items() if key != "out"}
        product = PRODUCTS[name](*args, **options)
        is_weight = self.weights.is_weight
        weights = product.weights or [tensor for tensor in product.factors if is_weight(tensor)]
        makes_weight = not product.weights and 0 < len(weights) == len(product.factors)
        origin = self.weights.origin(weights[0]) if makes_weight else None
        # A weight's norms, as spectral_norm finds them, are no part of the layer's arithmetic.
        is_norm = makes_weight and name in ("mv", "dot", "vdot")
        owner = None if is_norm else self._common_owner(weights)
        if owner is None or product.emulate is None:
            result = func(*args, **kwargs)
        else:
            _require_dense_floats([*product.weights, *product.factors])
            result = product.emulate(Site(functools.partial(_product_of, owner), is_weight))
            is_in_place = name.endswith("_") and not name.startswith("_")
            result = _written_to(args[0] if is_in_place else kwargs.get("out"), result)
            owner.was_multiplied = True
        self.layer.tally.add(product.count(result), owner is not None)
        self.weights.mark([result], origin)
        return result

    def _common_owner(self, weights: Sequence[torch.Tensor]) -> Layer | None:
        """The layer whose arithmetic a product of these takes, unless `skip` covers any part."""
        owner = None
        for weight in weights if self.layer.arithmetic is not None else ():
            owner = self._owner(weight) if self.weights.is_weight(weight) else self.layer
            if owner is None:
                break
        return owner


_handle_eagerly = torch.compiler.disable(Interception._handle)


def _require_dense_floats(operands: list[torch.Tensor]) -> None:
    for tensor in operands:
        if tensor.is_nested or tensor.layout != torch.strided:
            raise UnsupportedError("an operand is sparse or nested")
        if not tensor.is_floating_point():
            raise UnsupportedError(f"an operand holds {tensor.dtype}")


def _written_to(out: torch.Tensor | None, result: Any) -> Any:
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _identify(func: Any) -> tuple[str, str]:
    """The library and the name of an operator, a function or a method."""
    operator = getattr(func, "overloadpacket", func)
    namespace, _, name = getattr(operator, "_qualified_op_name", "").partition("::")
    return (namespace, name) if name else ("aten", getattr(func, "__name__", ""))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_python_method(func: Any) -> bool:
    """torch.compile traces a call of such a method, but not always its body."""
    return inspect.isfunction(func) and getattr(torch.Tensor, func.__name__, None) is func


def _call_method(name: str, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(tensor, name)(*args, **kwargs)


def _product_of(layer: Layer, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
    arithmetic = layer.arithmetic
    assert arithmetic is not None
    # Only under autocast would the next operations take a float32 result.
    is_wider = arithmetic.result_dtype(x) != arithmetic_dtype(x)
    if is_wider and not torch.is_autocast_enabled(x.device.type):
        raise ValueError(
            f"{layer.describe()} computes in {x.dtype}, which would round "
            f"output={arithmetic.output!r} again; leave output out, or use model.float()"
        )
    return multiply(arithmetic, x, weight, bias)
