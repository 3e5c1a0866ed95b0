"""Which recorded value each tensor holds, through views and writes in place."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fewbits._recording import shapes
from fewbits._recording.tape import Shape, Tape, Value


class _View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> "_View":
        return _View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def is_contiguous(self) -> bool:
        return all(
            extent == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, (extent, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )


@dataclass
class _Storage:
    dtype: torch.dtype
    length: int
    is_users: bool
    is_hollow: bool = False  # Too large to compute while recording: it holds nothing.
    views: dict[_View, Value] = field(default_factory=dict)  # That are known and current.
    writes: list[tuple[_View, Value]] = field(default_factory=list)
    # For each element, its place among the elements of all `writes`. It is made when first needed.
    owners: torch.Tensor | None = None
    applied: int = 0  # The writes that `owners` has taken in.
    leaves: list[Value] = field(default_factory=list)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A complex tensor is recorded as pairs along a new last axis."""
    if tensor.is_neg():
        tensor = torch._neg_view(tensor)
    if not tensor.is_complex():
        return tensor
    return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


class Memory:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        # A weak reference keeps the address from being used again, and not the elements.
        self._storages: dict[StorageWeakRef, _Storage] = {}
        self._names: dict[tuple[StorageWeakRef, _View], tuple[str, bool]] = {}
        self._originals: list[tuple[Any, Any]] = []
        # Whether floats that the reference closes over count as the kernel's data.
        self.is_all_data = False

    def introduce(self, tensor: torch.Tensor, name: str, is_data: bool) -> None:
        real = as_real(tensor)
        self._names.setdefault(
            (StorageWeakRef(real.untyped_storage()), _View.of(real)), (name, is_data)
        )

    def read(self, tensor: torch.Tensor) -> Value:
        value = self._read_real(as_real(tensor))
        signs = [-1.0 if tensor.is_neg() else 1.0] * (2 if tensor.is_complex() else 1)
        signs[-1] *= -1 if tensor.is_conj() else 1
        if min(signs) > 0:
            return value
        factors = self._tape.tensor(torch.tensor(signs).squeeze(), "signs")
        return self._tape.compute("mul", value, factors, dtype=value.dtype)

    def is_hollow(self, tensor: torch.Tensor) -> bool:
        storage = self._storages.get(StorageWeakRef(tensor.untyped_storage()))
        return storage is not None and storage.is_hollow

    def create(self, tensor: torch.Tensor, value: Value, is_hollow: bool = False) -> None:
        """`tensor` is an operation's new result."""
        real = as_real(tensor)
        storage = _Storage(real.dtype, _length(real), is_users=False, is_hollow=is_hollow)
        storage.views[_View.of(real)] = value
        storage.writes.append((_View.of(real), value))
        self._storages[StorageWeakRef(real.untyped_storage())] = storage

    def alias(self, tensor: torch.Tensor, value: Value) -> None:
        """`tensor` is a view with these values."""
        self._storage_of(tensor).views.setdefault(_View.of(tensor), value)

    def assume(self, tensor: torch.Tensor, value: Value) -> None:
        """From now on `tensor` counts as holding these values. Nothing is written into it."""
        storage, view = self._storage_of(tensor), _View.of(tensor)
        storage.views[view] = value
        if not storage.is_users and tensor.is_contiguous() and tensor.numel() == storage.length:
            storage.writes, storage.owners, storage.applied = [(view, value)], None, 0
            # Otherwise a later view would find the old values, as that of a product's rows does.
            for other in filter(_View.is_contiguous, storage.views):
                if math.prod(other.shape) == storage.length:
                    storage.views[other] = shapes.reshape(self._tape, value, other.shape)

    def forget_freed(self) -> None:
        """Lets go of the values of tensors that no longer exist."""
        self._storages = {key: x for key, x in self._storages.items() if not key.expired()}

    def prepare_to_write(self, tensor: torch.Tensor) -> None:
        """Keeps a copy of what is the user's, for the case and for `restore`."""
        real = as_real(tensor)
        storage = self._storage_of(real)
        if not storage.is_users:
            return
        self._originals.append((real.untyped_storage(), real.untyped_storage().clone()))
        whole = real.as_strided((storage.length,), (1,), 0)
        # A tensor that fills its storage stays in its own shape.
        first = real if real.is_contiguous() and real.numel() == storage.length else whole
        storage.writes.append((_View.of(first), self._read_real(first)))
        for leaf in storage.leaves:
            leaf.given = leaf.given.clone()
        storage.is_users = False

    def write(self, tensor: torch.Tensor, value: Value, is_hollow: bool = False) -> None:
        real = as_real(tensor)
        storage = self._storage_of(real)
        view = _View.of(real)
        if real.numel() >= _length(real):
            storage.writes, storage.owners, storage.applied = [], None, 0
            storage.length, storage.is_hollow = _length(real), False
        storage.is_hollow |= is_hollow
        storage.writes.append((view, value))
        storage.views = {view: value}

    def restore(self) -> None:
        for storage, original in self._originals:
            if storage.nbytes() != original.nbytes():  # One that NumPy shares cannot be resized.
                storage.resize_(original.nbytes())
            storage.copy_(original)

    def _storage_of(self, real: torch.Tensor) -> _Storage:
        key = StorageWeakRef(real.untyped_storage())
        if key not in self._storages:
            self._storages[key] = _Storage(real.dtype, _length(real), is_users=True)
        return self._storages[key]

    def _read_real(self, real: torch.Tensor) -> Value:
        if real.numel() == 0:
            return self._tape.tensor(torch.empty(real.shape, dtype=real.dtype), "empty")
        storage, view = self._storage_of(real), _View.of(real)
        known = storage.views.get(view)
        if known is not None and (known.dtype == real.dtype or not storage.is_users):
            return known
        if storage.is_users:
            # A wide table that the reference only closes over is not the kernel's to round.
            unnamed = "tensor", self.is_all_data or real.element_size() <= 2
            name, is_data = self._names.get((StorageWeakRef(real.untyped_storage()), view), unnamed)
            value = self._tape.tensor(real, name, is_data or unnamed[1])
            storage.leaves.append(value)
        else:
            value = self._assembled(storage, view)
        storage.views[view] = value
        return value

    def _assembled(self, storage: _Storage, view: _View) -> Value:
        """A view's values, from the writes that reached its elements last."""
        sizes = torch.tensor([0] + [value.size for _, value in storage.writes])
        starts = sizes.cumsum(0)
        if storage.owners is None:
            storage.owners = torch.zeros(storage.length, dtype=torch.int64)
        for number in range(storage.applied, len(storage.writes)):
            written, value = storage.writes[number]
            places = torch.arange(value.size).reshape(written.shape) + starts[number]
            storage.owners.as_strided(*written).copy_(places)
        storage.applied = len(storage.writes)

        owners = storage.owners.as_strided(*view).reshape(-1)
        numbers = torch.searchsorted(starts, owners, right=True) - 1
        used = numbers.unique()
        dropped = sizes[1:].clone()
        dropped[used] = 0
        places = owners - dropped.cumsum(0)[numbers]
        parts = [storage.writes[number][1] for number in used.tolist()]
        flat = shapes.concat(
            self._tape, [shapes.reshape(self._tape, x, [x.size]) for x in parts], 0
        )
        if flat.size != len(places) or not torch.equal(places, torch.arange(flat.size)):
            flat = shapes.gather(self._tape, flat, 0, places)
        return shapes.reshape(self._tape, flat, view.shape)


def _length(real: torch.Tensor) -> int:
    return int(real.untyped_storage().nbytes() // real.element_size())
