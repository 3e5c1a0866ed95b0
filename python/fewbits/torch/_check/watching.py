"""Runs a model with hooks on all its modules, and leaves it and its inputs as they were."""

import contextlib
import copy
import inspect
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import nn

from fewbits._recording import nests

Side = Literal["input", "output"]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
# How far tensors are looked for inside objects: a cache holds layers, which hold keys.
OBJECT_DEPTH = 3
LAST_TOKEN = "[:, -1]"
# A matrix of small integers with more elements than this is a weight.
_LARGEST_COUNTER = 1 << 16


class Spot(NamedTuple):
    """One tensor that a call of a module takes or gives. It is the same in every run."""

    module: str
    number: int  # How often the module was called before.
    side: Side
    path: str


class Slot(NamedTuple):
    """A tensor among the arguments of a call, without its values."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device


@dataclass(eq=False)
class Call:
    name: str
    number: int = 0
    module: Any = None
    caller: "Call | None" = None
    has_children: bool = False
    arguments: Arguments | None = None  # If they are only slots and plain values.

    def spot(self, side: Side, path: str) -> Spot:
        return Spot(self.name, self.number, side, path)

    def slots(self) -> list[Slot]:
        args, kwargs = self.arguments or ((), {})
        return [x for x in (*args, *kwargs.values()) if isinstance(x, Slot)]

    def arguments_with(
        self, tensors: Iterable[torch.Tensor], dtype: torch.dtype | None = None
    ) -> Arguments:
        """To call the module again, with other values in its slots."""
        args, kwargs = self.arguments or ((), {})
        remaining = iter(tensors)

        def filled(x: Any) -> Any:
            return (
                next(remaining).to(x.device, dtype or x.dtype, copy=True)
                if isinstance(x, Slot)
                else x
            )

        return tuple(map(filled, args)), {key: filled(x) for key, x in kwargs.items()}

    def lineage(self) -> list["Call"]:
        """From the model's own call down to this one."""
        return [*(self.caller.lineage() if self.caller else ()), self]


Observer = Callable[[Call, Side, dict[str, torch.Tensor]], None]


def tensors_of(nest: Any, path: str = "", depth: int = 0) -> dict[str, torch.Tensor]:
    """Its dense tensors by their paths, and those in `depth` levels of objects such as caches."""
    found = {}
    for place, leaf in nests.leaves(nest, path).items():
        if nests.is_array(leaf):
            tensor = nests.as_tensor(leaf, place or "the output")
            is_dense = tensor.layout == torch.strided and not tensor.is_nested
            if is_dense and not tensor.is_quantized and not tensor.is_meta and tensor.numel() > 0:
                found[place] = tensor
        elif depth > 0 and not callable(leaf):
            for key, item in getattr(leaf, "__dict__", {}).items():
                found |= tensors_of(item, f"{place}.{key}", depth - 1)
    return found


def role_of(name: str) -> tuple[str, str]:
    """The two sides of "layers.3.mlp": "layers.*.mlp" and "3"."""
    parts = name.split(".")
    role = ".".join("*" if x.isdigit() else x for x in parts)
    return role, ".".join(filter(str.isdigit, parts))


def modules_of(model: Any) -> dict[str, nn.Module]:
    """By the names that they have without `torch.compile`'s wrappers."""
    if not isinstance(model, nn.Module):
        return {}
    return {
        ".".join(part for part in name.split(".") if part != "_orig_mod"): module
        for name, module in model.named_modules()
    }


def _plain_modules(model: Any) -> list[nn.Module]:
    return [x for x in modules_of(model).values() if not isinstance(x, torch.jit.ScriptModule)]


def with_last_tokens(results: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A port that generates text may give only those of the reference's results."""
    sequences = {path: x for path, x in results.items() if x.dim() == 3 and x.shape[1] > 1}
    return results | {path + LAST_TOKEN: x[:, -1] for path, x in sequences.items()}


def _is_plain(x: torch.Tensor) -> bool:
    """Quantised weights are often subclasses that have no elements of their own."""
    return type(x) in (torch.Tensor, nn.Parameter) and x.layout == torch.strided and not x.is_meta


def state_of(model: Any) -> dict[str, torch.Tensor]:
    if not isinstance(model, nn.Module):
        return {}
    named = [*model.named_parameters(), *model.named_buffers()]
    return {name: x for name, x in named if _is_plain(x)}


def _copied(array: Any) -> Any:
    return array.detach().clone() if isinstance(array, torch.Tensor) else copy.deepcopy(array)


def copied_for(model: Any, arguments: Arguments, *, widen: bool) -> Arguments:
    """Arguments that the model may change, on its device and, with `widen`, in its type."""
    if not isinstance(model, nn.Module):
        return cast(Arguments, nests.with_arrays(_copied, arguments))
    state = state_of(model).values()
    devices = {x.device for x in state}
    device = devices.pop() if len(devices) == 1 else None
    dtype = next((x.dtype for x in state if x.is_floating_point() and x.itemsize > 1), None)
    given = nests.with_arrays(lambda x: nests.as_tensor(x, "an input"), arguments)
    copies: dict[int, Any] = {}
    for x in tensors_of(given, depth=OBJECT_DEPTH).values():
        wanted = (dtype or torch.float32) if widen and x.is_floating_point() else x.dtype
        copies[id(x)] = x.detach().to(device or x.device, wanted, copy=True)
    return cast(Arguments, copy.deepcopy(given, copies))


def _is_state(buffer: torch.Tensor) -> bool:
    """Not the codes of a quantised weight, which no call changes and a copy would double."""
    is_codes = buffer.dim() > 1 and (buffer.itemsize == 1 or buffer.dtype == torch.int32)
    is_dense = type(buffer) is torch.Tensor and _is_plain(buffer) and not buffer.is_nested
    return is_dense and not (is_codes and buffer.numel() > _LARGEST_COUNTER)


@contextlib.contextmanager
def undisturbed(model: Any) -> Iterator[None]:
    """Puts back what a call may change: attributes, hooks, buffers and the random generator."""
    modules = _plain_modules(model)
    tables: list[Any] = [vars(module) for module in modules]
    tables += [
        x for table in tables for x in table.values() if type(x) in (dict, OrderedDict, list)
    ]
    contents = [copy.copy(table) for table in tables]
    held = (x for table in tables for x in (table.values() if isinstance(table, dict) else table))
    state = {id(x): x for x in held if isinstance(x, torch.Tensor) and _is_state(x)}
    buffers = [(x, x.detach().clone()) for x in state.values()]
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            table.clear()
            (table.update if isinstance(table, dict) else table.extend)(content)
        for buffer, values in buffers:
            if buffer.shape != values.shape:
                buffer.data = values
            elif not torch.equal(buffer, values):
                buffer.data.copy_(values)


@contextlib.contextmanager
def alone(module: nn.Module, *, with_hooks: bool = False) -> Iterator[None]:
    """For calls on values of our own, which are no business of the user's hooks."""
    with undisturbed(module):
        for each in () if with_hooks else _plain_modules(module):
            each._forward_pre_hooks.clear()
            each._forward_hooks.clear()
        yield


def output_of(
    call: Call,
    path: str,
    inputs: Iterable[torch.Tensor],
    *,
    dtype: torch.dtype | None = None,
    state: dict[str, torch.Tensor] | None = None,
) -> torch.Tensor:
    """Of this call with other inputs, and with `state` in place of those parameters and buffers."""
    args, kwargs = call.arguments_with(inputs, dtype)
    if state:
        return tensors_of(torch.func.functional_call(call.module, state, args, kwargs))[path]
    return tensors_of(call.module(*args, **kwargs))[path]


def named_arguments(module: nn.Module, args: Any, kwargs: Any) -> dict[str, Any]:
    """So that an argument has one name, whether it is passed by position or by keyword."""
    names = []
    with contextlib.suppress(TypeError, ValueError):  # Built-in functions have no signature.
        parameters = inspect.signature(type(module).forward).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][1:]
    names += map(str, range(len(names), len(args)))
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _without_values(args: Any, kwargs: Any) -> Arguments | None:
    def slot(x: Any) -> Any:
        return Slot(x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else x

    for x in (*args, *kwargs.values()):
        if not isinstance(x, int | float | str | None) and not (
            torch.is_tensor(x) and tensors_of(x)
        ):
            return None
    return tuple(map(slot, args)), {key: slot(x) for key, x in kwargs.items()}


def watch(model: Any, run: Callable[[], Any], observe: Observer) -> None:
    """Shows `observe` what each call takes and gives while `run` calls the model.

    A module's own hooks count as a part of it.
    """
    modules = modules_of(model)
    stack, counts = [Call("", module=model)], Counter[str]()
    names = {module: name for name, module in modules.items() if name}

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        name = names[module]
        stack[-1].has_children = True
        stack.append(Call(name, counts[name], module, stack[-1]))
        stack[-1].arguments = _without_values(args, kwargs)
        counts[name] += 1
        found: dict[str, torch.Tensor] = {}
        for key, argument in named_arguments(module, args, kwargs).items():
            found |= tensors_of(argument, key)
        observe(stack[-1], "input", found)

    def leave(module: nn.Module, _: Any, output: Any) -> None:
        while stack[-1].module is not module:  # Its code caught the error of a child.
            stack.pop()
        observe(stack.pop(), "output", tensors_of(output))

    hooks: list[Any] = [enter, leave]
    if "torch._dynamo" in sys.modules:  # Otherwise nothing is compiled, and it is slow to import.
        hooks = [torch.compiler.disable(hook) for hook in hooks]
    with undisturbed(model):
        for module in _plain_modules(model):
            if isinstance(module, nn.TransformerEncoder):
                module.use_nested_tensor = False  # Its layers would show no dense tensors.
            if module in names:
                module.register_forward_pre_hook(hooks[0], prepend=True, with_kwargs=True)
                module.register_forward_hook(hooks[1])
        observe(stack[0], "input", {})
        observe(stack[0], "output", tensors_of(run(), depth=OBJECT_DEPTH))
