"""From a kernel's results, its reference and their inputs to a case."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fewbits._recording import nests
from fewbits._recording.callback import Call
from fewbits._recording.memory import Memory, as_real
from fewbits._recording.operation import tensors_in
from fewbits._recording.permissions import Permissions
from fewbits._recording.recorder import Escapes, LeftPyTorchError, RandomReferenceError, Recorder
from fewbits._recording.tape import Tape, TooLongError, Value

# The largest integer of which float64 holds every neighbour.
_LARGEST_EXACT = 1 << 53


def results_in(nest: Any, what: str) -> dict[str, torch.Tensor]:
    found = {}
    for path, leaf in nests.leaves(nest, "output").items():
        if nests.is_array(leaf):
            found[path] = nests.as_tensor(leaf, what)
        elif isinstance(leaf, bool | int | float):
            found[path] = torch.tensor(
                leaf, dtype=torch.float64 if isinstance(leaf, float) else None
            )
    if not found:
        raise TypeError(f"{what} holds no tensor, but a {type(nest).__name__}")
    return found


def _pairs(
    actual: dict[str, torch.Tensor], expected: dict[str, Any]
) -> Iterator[tuple[str, torch.Tensor, str]]:
    """Each result's name and values, and the name of the reference's."""
    if len(actual) != len(expected):
        raise ValueError(
            f"actual holds {len(actual)} tensors ({', '.join(actual)}), but the reference gives "
            f"{len(expected)} ({', '.join(expected)})"
        )
    has_keys = all(any("['" in path for path in paths) for paths in (actual, expected))
    if has_keys and actual.keys() != expected.keys():
        raise ValueError(
            f"actual holds {', '.join(actual)}, but the reference gives {', '.join(expected)}"
        )
    order = actual if actual.keys() == expected.keys() else expected
    for (name, tensor), other in zip(actual.items(), order, strict=True):
        if tensor.shape != expected[other].shape:
            raise ValueError(
                f"{name} has the shape {list(tensor.shape)}, but the reference gives "
                f"{list(expected[other].shape)}"
            )
        if tensor.is_complex() != expected[other].is_complex():
            raise TypeError(
                f"{name} is {tensor.dtype}, but the reference gives {expected[other].dtype}"
            )
        yield name, tensor, other


def _named_inputs(
    reference: Callable[..., Any], inputs: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    function = reference.forward if isinstance(reference, torch.nn.Module) else reference
    try:
        arguments = dict(inspect.signature(function).bind(*inputs, **kwargs).arguments)
    except (TypeError, ValueError):  # Built-in functions have no signature.
        arguments = {f"input {place}": each for place, each in enumerate(inputs)} | kwargs
    return {
        path: leaf
        for name, each in arguments.items()
        for path, leaf in nests.leaves(each, name).items()
        if isinstance(leaf, torch.Tensor)
    }


def _surroundings(reference: Any) -> Iterator[tuple[str, Any]]:
    """What a reference may use beside its inputs, by name."""
    owner = getattr(reference, "__self__", reference)
    if isinstance(owner, torch.nn.Module):
        yield "", owner
    elif inspect.isfunction(reference):
        with contextlib.suppress(ValueError):  # A variable of its closure is not assigned yet.
            variables = inspect.getclosurevars(reference)
            yield from {**variables.globals, **variables.nonlocals}.items()


@contextlib.contextmanager
def _undisturbed(
    memory: Memory, parameters: Sequence[torch.Tensor], optimizers: Sequence[torch.optim.Optimizer]
) -> Iterator[None]:
    """Puts back all that a reference may change."""
    gradients = [parameter.grad for parameter in parameters]
    states = [{key: dict(state) for key, state in each.state.items()} for each in optimizers]
    try:
        # Gradients are an optimiser's input. Otherwise they may be what the kernel left behind.
        for parameter in [] if optimizers else parameters:
            parameter.grad = None
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        memory.restore()
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.state.clear()
            optimizer.state.update(state)


def run_recorded(
    recorder: Recorder, reference: Callable[..., Any], inputs: Any, kwargs: Any
) -> Any:
    # The fused kernels for attention would hide its steps from the causes.
    with sdpa_kernel(SDPBackend.MATH), Escapes(recorder), recorder:
        return reference(*inputs, **kwargs)


def _alias(given: Any) -> torch.Tensor:
    """The same elements, with a history and a version of their own."""
    tensor = nests.as_tensor(given, "an input")
    return tensor.data.requires_grad_(tensor.requires_grad)


class _Reference:
    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self._function, self._given = function, (tuple(inputs), kwargs)
        self._inputs, self._kwargs = nests.with_arrays(_alias, self._given)
        self.named = _named_inputs(function, self._inputs, self._kwargs)
        self._others: dict[str, torch.Tensor] = {}
        self._optimizers: list[torch.optim.Optimizer] = []
        for name, other in _surroundings(function):
            if isinstance(other, torch.nn.Module):
                self._others |= dict([*other.named_parameters(name), *other.named_buffers(name)])
            elif isinstance(other, torch.Tensor):
                self._others[name] = other
            elif isinstance(other, torch.optim.Optimizer):
                self._optimizers.append(other)

    def record(self, tape: Tape) -> dict[str, tuple[torch.Tensor, Value, bool]]:
        """Each result, with its recorded value and whether it is hollow."""
        memory = Memory(tape)
        memory.is_all_data = not any(x.is_floating_point() for x in self.named.values())
        for name, tensor in (self.named | self._others).items():
            if tensor.layout == torch.strided and not tensor.is_nested:
                memory.introduce(
                    tensor, name, name in self.named or isinstance(tensor, torch.nn.Parameter)
                )
        parameters = [x for x in self._others.values() if x.is_leaf and x.requires_grad]
        try:
            with _undisturbed(memory, parameters, self._optimizers):
                result = run_recorded(
                    Recorder(tape, memory), self._function, self._inputs, self._kwargs
                )
                # Results that are the user's own tensors are about to be restored.
                return {
                    name: (
                        x if memory.is_hollow(x) else x.detach().clone(),
                        memory.read(x),
                        memory.is_hollow(x),
                    )
                    for name, x in results_in(result, "the reference's result").items()
                }
        except (RandomReferenceError, TooLongError):
            raise
        except (LeftPyTorchError, Exception) as error:
            is_foreign = len(tensors_in(self._given)) < len(
                tensors_in((self._inputs, self._kwargs))
            )
            if isinstance(error, LeftPyTorchError) or is_foreign:
                return self._as_one_step(tape)
            raise _raised(error) from error

    def _as_one_step(self, tape: Tape) -> dict[str, tuple[torch.Tensor, Value, bool]]:
        """For a reference that computes outside PyTorch, as with NumPy."""
        is_numpy = not tensors_in(self._given)

        def computed(arguments: Any) -> list[torch.Tensor]:
            inputs, kwargs = nests.with_arrays(lambda x: x.numpy() if is_numpy else x, arguments)
            result = self._function(*inputs, **kwargs)
            return [x.to_dense() for x in results_in(result, "the reference's result").values()]

        def copied(x: Any) -> Any:
            return (
                x.detach().clone().requires_grad_(x.requires_grad)
                if isinstance(x, torch.Tensor)
                else x.copy()
            )

        try:
            inputs, kwargs = nests.with_arrays(copied, self._given)
            results = results_in(self._function(*inputs, **kwargs), "the reference's result")
        except Exception as error:
            raise _raised(error) from error
        arguments = self._inputs, self._kwargs
        given = [tape.tensor(as_real(x.to_dense()), "input", True) for x in tensors_in(arguments)]
        call, found = Call(computed, arguments), {}
        for place, (name, result) in enumerate(results.items()):
            real = as_real(result.to_dense())
            value = tape.foreign(
                "the reference", given, tuple(real.shape), real.dtype, call.result(place)
            )
            found[name] = result.to_dense(), value, False
        return found


def _raised(error: BaseException) -> ValueError:
    return ValueError(f"the reference raised {type(error).__name__}: {error}")


# float64, in which steps are replayed, cannot hold every int64.
_HALVES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "high": lambda x: x.cpu() >> 32,
    "low": lambda x: x.cpu() & 0xFFFFFFFF,
}


def _dump(tensor: torch.Tensor) -> torch.Tensor:
    real = as_real(tensor.detach().to_dense().resolve_conj().resolve_neg()).cpu()
    return real.view(torch.uint8) if real.dtype == torch.bool else real


def recorded(
    actual: Any,
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    kwargs: dict[str, Any],
    permissions: Permissions,
) -> tuple[Tape, list[Value]]:
    """The reference's steps, and the last ones, which hold the kernel's results."""
    __tracebackhide__ = True
    if not callable(reference):
        raise TypeError(
            f"reference must be a function or a module, not a {type(reference).__name__}: the "
            "noise follows from its steps, so pass it and its inputs instead of its result"
        )
    results = results_in(actual, "actual")
    recording = _Reference(reference, inputs, kwargs)
    tape = Tape(
        permissions.given(
            map(as_real, recording.named.values()),
            [as_real(x.to_dense()) for x in results.values()],
        )
    )
    expected = recording.record(tape)
    outputs = []
    for name, tensor, other in _pairs(results, {name: each[0] for name, each in expected.items()}):
        result, value, is_hollow = expected[other]
        # A reference that ends in a narrower type than the kernel is not wrong for that.
        is_comparable = not is_hollow and result.element_size() >= tensor.element_size()
        parts = [(name, _dump(tensor), value, _dump(result) if is_comparable else None)]
        if (
            tensor.dtype == result.dtype == torch.int64
            and value.is_exact
            and not is_hollow
            and _is_huge(tensor, result)
        ):
            parts = [
                (f"{name} ({half} bits)", of(tensor), tape.tensor(of(result)), None)
                for half, of in _HALVES.items()
            ]
        for label, dump, source, own in parts:
            keys = {
                "output": tape.permissions.type_of(dump.dtype),
                "actual": dump,
                "reference": own,
            }
            output = tape.move("cast", [source], source.shape, **keys)
            output.name = tape.fresh_name(label)
            output.keys["source"] = source.keys.get("source", "reference")
            outputs.append(output)
    return tape, outputs


def _is_huge(*tensors: torch.Tensor) -> bool:
    return any(x.numel() > 0 and bool((x.double().abs() >= _LARGEST_EXACT).any()) for x in tensors)
