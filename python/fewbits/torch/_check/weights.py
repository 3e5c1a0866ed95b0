"""Finds the reference's weights among the model's by their values, whatever their names."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn

from fewbits.torch._check.watching import state_of

# A tensor or a row is looked up by this many of its first values.
_KEY_LENGTH = 8


def stored_copies(reference: nn.Module, model: Any) -> dict[str, torch.Tensor]:
    """For each tensor of the reference that the model holds, rounded or not, the model's copy."""

    def key_of(x: torch.Tensor, dtype: torch.dtype) -> tuple[Any, ...]:
        return x.shape, dtype, *x.detach().flatten()[:_KEY_LENGTH].to(dtype).tolist()

    ours = defaultdict(list)
    for x in _floats_of(model).values():
        ours[key_of(x, x.dtype)].append(x)
    dtypes = sorted({key[1] for key in ours}, key=lambda x: (-x.itemsize, str(x)))
    found = {}
    for name, x in _floats_of(reference).items():
        # A table that the model keeps wide may have a narrow twin by chance, as all ones have.
        for copy in (each for dtype in dtypes for each in ours.get(key_of(x, dtype), ())):
            if name not in found and torch.equal(copy, x.detach().to(copy.device, copy.dtype)):
                found[name] = copy
    return found


def _floats_of(model: Any) -> dict[str, torch.Tensor]:
    return {
        name: x for name, x in state_of(model).items() if x.is_floating_point() and x.itemsize > 1
    }


def _keys_of(rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    starts = rows[:, :_KEY_LENGTH].detach().cpu().to(dtype).float().contiguous()
    mixers = torch.randint(1 << 62, (_KEY_LENGTH,), generator=torch.Generator().manual_seed(0))
    return (starts.view(torch.int32) * (mixers[: starts.shape[1]] | 1)).sum(1) + rows.shape[1]


class Places(NamedTuple):
    """Where the model has the rows of a matrix."""

    names: list[str]  # Of its matrices that have some.
    owners: torch.Tensor  # For each row, a place in `names`.
    rows: torch.Tensor  # And its place in that matrix.


class Matrices:
    """The model's matrices, which may be the reference's fused, split or in another order."""

    def __init__(self, model: Any) -> None:
        self.tensors = {name: x for name, x in _floats_of(model).items() if x.dim() == 2}

    @cached_property
    def _table(self) -> tuple[torch.Tensor, ...]:
        """The sorted keys of all rows and columns, with their matrices and places."""
        parts = [
            (_keys_of(rows, x.dtype), torch.full([len(rows)], owner), torch.arange(len(rows)))
            for owner, x in enumerate(self.tensors.values())
            for rows in (x, x.T)
        ]
        keys, owners, places = map(torch.cat, zip(*parts, strict=True))
        order = keys.argsort(stable=True)
        return keys[order], owners[order], places[order]

    def find(self, rows: torch.Tensor) -> Places | None:
        """Nothing unless the model has every row."""
        for dtype in dict.fromkeys(x.dtype for x in self.tensors.values()):
            keys, owners, places = self._table
            wanted = _keys_of(rows, dtype)
            found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            if torch.equal(keys[found], wanted):
                used, numbers = owners[found].unique(return_inverse=True)
                names = list(self.tensors)
                return Places([names[x] for x in used.tolist()], numbers, places[found])
        return None

    def largest_by_row(self, rows: torch.Tensor) -> torch.Tensor | None:
        """The largest magnitude of the matrix that has each row, which sets its one scale."""
        places = self.find(rows)
        if places is None:
            return None
        sizes = torch.tensor([float(self.tensors[x].detach().abs().max()) for x in places.names])
        return sizes[places.owners] if sizes.isfinite().all() else None
