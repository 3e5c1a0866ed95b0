"""Sees every operation of an emulated model, and replaces the products that have a weight."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._inference import linear_at_once
from fewbits.torch._layer import Layer
from fewbits.torch._matmul import multiply
from fewbits.torch._number_types import arithmetic_dtype
from fewbits.torch._products import COMPOSITES, PRODUCTS, is_opaque_product
from fewbits.torch._products.site import Site, UnsupportedError
from fewbits.torch._run import checkpointing
from fewbits.torch._training import multiply_by_recipe
from fewbits.torch._weights import Weights, identity, tensors_in

# What a norm does with its weight.
_BINARY = frozenset((Tensor.mul, Tensor.add, torch.mul, torch.add))
# They make no tensor.
_QUESTIONS = frozenset(
    (
        *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")),
        *(Tensor.size, Tensor.dim, Tensor.numel),
    )
)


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

    # Is told of each emulated product within the forward of an autograd.Function.
    watch_functions: ClassVar[Callable[["Interception", str, Any], bool]]

    def __init__(self, layer: Layer, weights: Weights) -> None:
        super().__init__()
        self.layer, self.weights, self.is_paused = layer, weights, False
        # The products of two activations in this call of the layer, which the report tells apart.
        self.attention_count = 0

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, _thread.interception = _thread.interception, self
        try:
            with self:
                return function(*args, **kwargs)
        finally:
            _thread.interception = outer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        weights = self.weights
        if weights.is_traced:
            return self._handle(func, args, kwargs or {})
        # A model that runs eagerly may call a compiled function.
        if is_dynamo_compiling() or get_eval_frame_callback() is not None:
            return _handle_eagerly(self, func, args, kwargs or {})
        if func in _QUESTIONS:
            return func(*args, **kwargs) if kwargs else func(*args)
        name = _plain_name(func)
        if name is None or self.is_paused or not args or (kwargs and "out" in kwargs):
            return self._handle(func, args, kwargs or {})
        # A token takes thousands of calls, so the usual ones end here: an operation that is no
        # product makes an activation of an activation.
        probe = args[0]
        if type(probe) is not Tensor:
            if type(probe) in (list, tuple) and probe:
                probe = probe[0]
            elif func in _BINARY:
                probe = args[-1]
        self.is_paused = True
        try:
            result = func(*args, **kwargs) if kwargs else func(*args)
            if type(probe) is not Tensor or identity(probe) in weights.by_id:
                inputs = tensors_in([*args, *kwargs.values()] if kwargs else args)
                weights.follow(name, inputs, result)
        finally:
            self.is_paused = False
        return result

    def infer_linear(self, layer: Layer, module: torch.nn.Linear, x: Any) -> Tensor | None:
        """The module's `forward`, if that needs no more than its product."""
        if layer.arithmetic is None or layer.skipped or layer.run.training is not None:
            return None
        weight, bias = module._parameters.get("weight"), module._parameters.get("bias", False)
        if (origin := self.weights.origin(weight)) is None or module._buffers:
            return None
        if origin.layer is not layer:
            self.weights.register(module)  # So a tied weight is its user's.
        result, count = linear_at_once(layer.arithmetic, x, weight, bias)
        if result is not None:
            layer.was_multiplied = True
            layer.run.tally.add_eagerly(count, True)
        return result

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
            self.layer.run.tally.add(result.numel() * args[0].shape[-1], True)
            return result
        if name in PRODUCTS and namespace in ("aten", "transformers"):
            return self._multiply(name, func, args, kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        if is_opaque_product(namespace, name) and self.layer.arithmetic is not None:
            matrices = [tensor for tensor in inputs if tensor.ndim > 1]
            is_packed = any(isinstance(value, torch.ScriptObject) for value in args)
            is_attention = "attention" in name and self.layer.run.attention is not None
            if (
                is_packed
                or is_attention
                or any(self._owner(tensor) is not None for tensor in matrices)
            ):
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
        site = None
        if owner is not None:
            _require_dense_floats([*product.weights, *product.factors])
            site = Site(functools.partial(self._with_weight, owner, weights[0]), is_weight)
            owner.was_multiplied = True
        elif not weights and self._takes_attention_types(product.factors):
            _require_dense_floats(product.factors)
            site = Site(self._of_activations, lambda _: True)
        if site is None:
            result = func(*args, **kwargs)
        else:
            is_in_place = name.endswith("_") and not name.startswith("_")
            out = args[0] if is_in_place else kwargs.get("out")
            hid_gradients = self._emulating(name, args)
            try:
                result = _written_to(out, product.emulate(site))
            finally:
                if hid_gradients:
                    checkpointing.hides_gradients = False
        self.layer.run.tally.add(product.count(result), site is not None)
        self.weights.mark([result], origin)
        return result

    def _emulating(self, name: str, args: Any) -> bool:
        """Comes before each emulated product. True if it has set `hides_gradients` for that."""
        if self.weights.is_traced:
            return False
        self.layer.run.refuse_earlier_checkpoint()
        # Forward-mode derivatives are off within a Function's forward, but not under no_grad.
        if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
            return False
        if not Interception.watch_functions(self, name, args) or checkpointing.hides_gradients:
            return False
        checkpointing.hides_gradients = True
        return True

    def _takes_attention_types(self, factors: Sequence[torch.Tensor]) -> bool:
        """A product with a constant, such as the one that gives rotary angles, does not."""
        return (
            self.layer.arithmetic is not None
            and self.layer.run.attention is not None
            and all(self.weights.origin(x) is None and x.is_floating_point() for x in factors)
        )

    def _of_activations(self, a: torch.Tensor, b: torch.Tensor, bias: Any) -> torch.Tensor:
        run = self.layer.run
        if isinstance(run.attention, Arithmetic):
            return multiply(run.attention, a, b, bias)
        assert run.attention is not None
        self.attention_count += 1
        name = f"{self.layer.name} (attention {self.attention_count})".lstrip()
        return multiply_by_recipe(run, run.attention, name, name, a, b, bias)

    def _with_weight(
        self, layer: Layer, first_weight: torch.Tensor, x: torch.Tensor, w: torch.Tensor, bias: Any
    ) -> torch.Tensor:
        arithmetic, training = layer.arithmetic, layer.run.training
        assert arithmetic is not None
        # Only under autocast would the next operations take a float32 result.
        is_wider = arithmetic.result_dtype(x) != arithmetic_dtype(x)
        if is_wider and not torch.is_autocast_enabled(x.device.type):
            raise ValueError(
                f"{layer.describe()} computes in {x.dtype}, which would round "
                f"output={arithmetic.output!r} again; leave output out, or use model.float()"
            )
        if training is None:
            return multiply(arithmetic, x, w, bias)
        key = self._history_key(layer, first_weight, w) if training.history else ""
        return multiply_by_recipe(layer.run, training, layer.name, key, x, w, bias)

    def _history_key(self, layer: Layer, first_weight: torch.Tensor, w: torch.Tensor) -> str:
        """The weight's name, and for a part such as one expert's, where in the weight it begins."""
        whole = w if w._base is None else w._base
        origin = self.weights.origin(whole) or self.weights.origin(first_weight)
        key = f"{layer.name}.{origin.name if origin else 'weight'}".lstrip(".")
        start = w.storage_offset() - whole.storage_offset()
        key = f"{key}[{start}]" if start else key
        layer.history_keys.add(key)
        return key

    def _common_owner(self, weights: Sequence[torch.Tensor]) -> Layer | None:
        """The layer whose arithmetic a product of these takes, unless `skip` covers any part."""
        owner = None
        for weight in weights if self.layer.arithmetic is not None else ():
            owner = self._owner(weight) if self.weights.is_weight(weight) else self.layer
            if owner is None:
                break
        return owner


_handle_eagerly = torch.compiler.disable(Interception._handle)


def _require_dense_floats(operands: Sequence[torch.Tensor]) -> None:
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


@functools.lru_cache(maxsize=4096)
def _plain_name(func: Any) -> str | None:
    """None if it is or may hold a product."""
    namespace, name = _identify(func)
    is_known = name in PRODUCTS or name in COMPOSITES or namespace == "fewbits"
    return None if is_known or is_opaque_product(namespace, name) else name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_python_method(func: Any) -> bool:
    """torch.compile traces a call of such a method, but not always its body."""
    return inspect.isfunction(func) and getattr(torch.Tensor, func.__name__, None) is func


def _call_method(name: str, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(tensor, name)(*args, **kwargs)
