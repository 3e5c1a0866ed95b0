"""The recorded tensors, in each form in which the reference may have them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch

from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, Survey
from fewbits.torch._check.watching import Spot, role_of
from fewbits.torch._check.weights import Matrices

# Queries, keys and values.
MOST_FUSED = 3
# Time first, heads first or channels last, by rank.
_OTHER_ORDERS: dict[int, list[tuple[int, ...]]] = {
    3: [(1, 0, 2), (0, 2, 1)],
    4: [(0, 2, 1, 3), (0, 3, 1, 2)],
}


def _side_by_side(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


@dataclass(eq=False)
class Offer:
    spot: Spot
    parts: list[torch.Tensor]  # The recorded tensors that it is made of.
    form: str = ""  # How it differs from the recorded tensor, for the report.
    arrange: Callable[[list[torch.Tensor]], torch.Tensor] = _side_by_side
    columns: Collection[int] = ()  # If it is a part of one.
    is_reordered: bool = False  # Its axes are.
    beside: tuple[Spot, ...] = ()  # If it is several, the others.

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of(self.arrange(self.parts))

    def instead_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its values, unless this run routes other tokens here than the one that paired it."""
        fits = self.sketch.size == tensor.numel()
        return self.arrange(self.parts).reshape(tensor.shape) if fits else tensor


def _cut(columns: range, parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0][..., columns.start : columns.stop]


def _parts(spot: Spot, tensor: torch.Tensor, widths: set[int]) -> Iterator[Offer]:
    """Of a fused projection: queries, keys and values, or gate and up."""
    whole = tensor.shape[-1]
    for width in sorted(widths):
        starts = {0, width, whole - 2 * width, whole - width}
        for start in sorted(x for x in starts if width < whole and 0 <= x <= whole - width):
            columns = range(start, start + width)
            form = f"columns {start} to {columns[-1]}"
            yield Offer(spot, [tensor], form, partial(_cut, columns), columns)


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
                yield Offer(group[0], parts, form, beside=(*group[1:],))


def _orders(
    matrices: Matrices, reference: Survey
) -> Iterator[tuple[list[str], torch.Tensor, torch.Tensor]]:
    """For each projection whose rows the model has in another order: the modules that have them,
    and for each row the place of its module among those, and its place there."""
    for spot, sketch in reference.computed.items():
        call = reference.calls[spot[:2]]
        if spot[1:] != (0, "output", "") or call.has_children or not sketch.shape:
            continue
        weight = getattr(call.module, "weight", None)
        if not isinstance(weight, torch.nn.Parameter) or weight.dim() != 2:
            continue
        forms = (matrices.find(x) for x in (weight, weight.T) if len(x) == sketch.shape[-1])
        places = next(filter(None, forms), None)
        if places and int((places.rows.diff() != 1).sum()) >= len(places.names):
            yield [x.rpartition(".")[0] for x in places.names], places.owners, places.rows


def _woven(owners: torch.Tensor, rows: torch.Tensor, parts: list[torch.Tensor]) -> torch.Tensor:
    starts = torch.tensor([0] + [x.shape[-1] for x in parts]).cumsum(0)
    return torch.cat(parts, -1)[..., starts[owners] + rows]


def reordered(recording: Recording, matrices: Matrices, reference: Survey) -> Iterator[Offer]:
    """Outputs with their columns in the reference's order, as after interleaved RoPE pairs.

    The order that one layer's weights show holds for all layers, so also for one that is wrong.
    """
    layers: dict[tuple[str, int], dict[str, Spot]] = defaultdict(dict)
    for spot in recording.tensors:
        if spot.side == "output":
            role, numbers = role_of(spot.module)
            layers[numbers, spot.number].setdefault(role, spot)
    orders = {
        (tuple(role_of(x)[0] for x in modules), (owners + len(modules) * rows).numpy().tobytes()): (
            owners,
            rows,
        )
        for modules, owners, rows in _orders(matrices, reference)
    }
    for ((roles, _), (owners, rows)), layer in itertools.product(orders.items(), layers.values()):
        spots = [layer[role] for role in roles if role in layer]
        parts = [recording.tensors[spot] for spot in spots]
        if len(spots) < len(roles) or len({x.shape[:-1] for x in parts}) > 1 or not parts[0].dim():
            continue
        if (rows < torch.tensor([x.shape[-1] for x in parts])[owners]).all():
            columns = frozenset(rows.tolist()) if len(rows) < parts[0].shape[-1] else ()
            form = "".join(f"beside {x.module}, " for x in spots[1:]) + "columns reordered"
            arrange = partial(_woven, owners, rows)
            yield Offer(spots[0], parts, form, arrange, columns, beside=(*spots[1:],))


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
                yield Offer(spot, [other], f"axes {order}", is_reordered=True)
    yield from _joined(recording, widths)
