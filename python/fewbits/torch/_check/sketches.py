"""Samples by which tensors are compared without being kept, and the runs that give them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from fewbits.torch._check.watching import (
    Arguments,
    Call,
    Side,
    Spot,
    copied_for,
    state_of,
    watch,
    with_last_tokens,
)

# A distance from this many elements is right within a few percent.
_SAMPLES = 2048
# Of a type's least number: masks are filled with that, or with half of it.
_MASKED = 0.49
# So that sums stay finite.
_LARGEST = 1e30


@functools.lru_cache(maxsize=256)
def _places(size: int) -> torch.Tensor:
    if size <= _SAMPLES:
        return torch.arange(size)
    return torch.randint(size, (_SAMPLES,), generator=torch.Generator().manual_seed(0)).sort()[0]


@dataclass(eq=False)
class Sketch:
    shape: tuple[int, ...]
    size: int
    dtype: torch.dtype
    values: torch.Tensor
    key: int  # Equal for tensors with the same elements in the same order.
    is_mask: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> "Sketch":
        source = tensor.float() if tensor.itemsize == 1 else tensor
        values = source.take(_places(tensor.numel()).to(tensor.device)).cpu()
        values = (values.abs() if values.is_complex() else values).float()
        key = hash((tensor.numel(), values.nan_to_num(_LARGEST).numpy().tobytes()))
        values = values.nan_to_num(0, 0, 0)
        is_mask = tensor.is_floating_point() and tensor.itemsize > 1
        is_mask = is_mask and float(values.min()) < _MASKED * torch.finfo(tensor.dtype).min
        values = values.clamp(-_LARGEST, _LARGEST)
        return Sketch(tuple(tensor.shape), tensor.numel(), tensor.dtype, values, key, is_mask)


def distances(rows: list[Sketch], columns: list[Sketch]) -> torch.Tensor:
    """Mean differences over mean magnitudes: squares would see nothing but a model's outliers.

    Unrelated tensors are about 1.4 apart.
    """
    a, b = (torch.stack([each.values for each in side]) for side in (rows, columns))
    sizes = (a.abs().sum(1)[:, None] + b.abs().sum(1)) / 2
    return (torch.cdist(a, b, p=1) / sizes).nan_to_num(0)


def distance(a: Sketch, b: Sketch) -> float:
    return float(distances([a], [b])) if a.size == b.size else float("inf")


@dataclass
class Survey:
    """One plain run of the reference."""

    calls: dict[tuple[str, int], Call] = field(default_factory=dict)
    computed: dict[Spot, Sketch] = field(default_factory=dict)
    passed_on: dict[Spot, Sketch] = field(default_factory=dict)  # After its change, if it has one.


Change = Callable[[torch.Tensor], torch.Tensor]


def survey(reference: nn.Module, arguments: Arguments, changes: Mapping[Spot, Change]) -> Survey:
    """Runs the reference, which goes on with what `changes` make of its tensors."""
    found = Survey()
    own = {id(x) for x in state_of(reference).values()}
    own |= {id(x) for module in reference.modules() for x in vars(module).values()}

    samples: dict[int, torch.Tensor] = {}

    def shared(sketch: Sketch) -> Sketch:
        """Most tensors show at several spots."""
        sketch.values = samples.setdefault(sketch.key, sketch.values)
        return sketch

    def observe(call: Call, side: Side, tensors: dict[str, torch.Tensor]) -> None:
        found.calls[call.name, call.number] = call
        for path, tensor in (tensors if call.caller else with_last_tokens(tensors)).items():
            spot = call.spot(side, path)
            found.computed[spot] = found.passed_on[spot] = shared(Sketch.of(tensor))
            if spot in changes and id(tensor) not in own:
                # This writes into no memory, which other tensors may share.
                tensor.data = torch.empty_like(tensor).copy_(changes[spot](tensor))
                found.passed_on[spot] = shared(Sketch.of(tensor))

    def run() -> object:
        args, kwargs = copied_for(reference, arguments, widen=True)
        before = torch.get_rng_state()
        result = reference(*args, **kwargs)
        if not torch.equal(before, torch.get_rng_state()):
            raise ValueError(
                "the reference is random, as dropout in training mode is; call .eval()"
            )
        return result

    watch(reference, run, observe)
    return found
