"""The recorded tensors, in each form in which the reference may have them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, Survey
from fewbits.torch._check.watching import Spot

# Queries, keys and values.
MOST_FUSED = 3
# Time first, heads first or channels last, by rank.
_OTHER_ORDERS: dict[int, list[tuple[int, ...]]] = {
    3: [(1, 0, 2), (0, 2, 1)],
    4: [(0, 2, 1, 3), (0, 3, 1, 2)],
}


@dataclass(eq=False)
class Offer:
    spot: Spot
    make: Callable[[], torch.Tensor]
    form: str = ""  # How it differs from the recorded tensor, for the report.
    columns: range | None = None  # If it is a part of one.
    is_reordered: bool = False
    beside: tuple[Spot, ...] = ()  # If it is several, the others.

    @staticmethod
    def of(spot: Spot, tensor: torch.Tensor, form: str = "", **how: Any) -> "Offer":
        return Offer(spot, lambda: tensor, form, **how)

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of(self.make())

    def instead_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its values, unless this run routes other tokens here than the one that paired it."""
        fits = self.sketch.size == tensor.numel()
        return self.make().reshape(tensor.shape) if fits else tensor


def _parts(spot: Spot, tensor: torch.Tensor, widths: set[int]) -> Iterator[Offer]:
    """Of a fused projection: queries, keys and values, or gate and up."""
    whole = tensor.shape[-1]
    for width in sorted(widths):
        starts = {0, width, whole - 2 * width, whole - width}
        for start in sorted(x for x in starts if width < whole and 0 <= x <= whole - width):
            columns = range(start, start + width)
            form = f"columns {start} to {columns[-1]}"
            yield Offer.of(spot, tensor[..., start : columns.stop], form, columns=columns)


def _joined(recording: Recording, shapes: dict[int, set[int]]) -> Iterator[Offer]:
    """The outputs of modules that take the same tensor, side by side."""
    takers: dict[int, list[Spot]] = defaultdict(list)
    for spot, tensor in recording.tensors.items():
        output = spot._replace(side="output", path="")
        is_leaf = not recording.calls[spot[:2]].has_children
        if spot.side == "input" and is_leaf and output in recording.tensors:
            takers[id(tensor)].append(output)
    for spots, count in itertools.product(takers.values(), range(2, MOST_FUSED + 1)):
        for first in range(len(spots) - count + 1):
            group = spots[first : first + count]
            parts = [recording.tensors[spot] for spot in group]
            if parts[0].dim() == 0 or len({x.shape[:-1] for x in parts}) > 1:
                continue
            if sum(x.shape[-1] for x in parts) in shapes[parts[0].shape[:-1].numel()]:
                form = "beside " + " and ".join(spot.module for spot in group[1:])
                yield Offer(group[0], partial(torch.cat, parts, -1), form, beside=(*group[1:],))


def other_forms(recording: Recording, spots: list[Spot], reference: Survey) -> Iterator[Offer]:
    """Of the tensors at `spots`: those with a shape that the reference has somewhere."""
    widths: dict[int, set[int]] = defaultdict(set)  # By the number of rows.
    for sketch in reference.computed.values():
        if sketch.shape and sketch.dtype.is_floating_point:
            widths[sketch.size // sketch.shape[-1]].add(sketch.shape[-1])
    shapes = {sketch.shape for sketch in reference.computed.values()}
    for spot in spots:
        tensor = recording.tensors[spot]
        if spot.side == "output" and tensor.dim() > 0:
            yield from _parts(spot, tensor, widths[tensor.shape[:-1].numel()])
        for order in _OTHER_ORDERS.get(tensor.dim(), []):
            other = tensor.permute(order)
            if tuple(other.shape) in shapes:
                yield Offer.of(spot, other, f"axes {order}", is_reordered=True)
    yield from _joined(recording, widths)
