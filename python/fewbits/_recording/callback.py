"""Operations that the library lacks, which PyTorch computes for it in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_flatten, tree_unflatten

_COMPLEX = {torch.float64: torch.complex128, torch.float32: torch.complex64}


@dataclass(frozen=True)
class _Slot:
    dtype: torch.dtype
    layout: torch.layout


def from_float64(
    values: torch.Tensor, dtype: torch.dtype, width: torch.dtype | None
) -> torch.Tensor:
    """Recorded values as a tensor of their own kind, whose floats have `width` if that is given."""
    if dtype.is_complex:
        pairs = torch.view_as_complex(values.contiguous())
        return pairs.to(dtype if width is None else _COMPLEX[width], copy=True)
    return values.to(width if width is not None and dtype.is_floating_point else dtype, copy=True)


class Call:
    """A function with all its arguments but the tensors' values."""

    def __init__(self, function: Callable[..., Sequence[torch.Tensor]], arguments: Any) -> None:
        self._function = function
        leaves, self._layout = tree_flatten(arguments)
        self._leaves = [
            _Slot(x.dtype, x.layout) if isinstance(x, torch.Tensor) else x for x in leaves
        ]
        # A few operations exist only for narrower types. None stands for the recorded ones.
        self._widths: list[torch.dtype | None] = [torch.float64, torch.float32, None]
        self._has_run = False

    def result(self, place: int) -> Callable[[list[NDArray[np.float64]]], Any]:
        """The callback for one of its results."""

        def callback(arrays: list[NDArray[np.float64]]) -> Any:
            results = self._run([torch.from_numpy(np.array(array)) for array in arrays])
            if results is None:
                return None
            result = results[place].detach().resolve_conj().resolve_neg()
            result = torch.view_as_real(result) if result.is_complex() else result
            return result.double().numpy()

        return callback

    def _run(self, values: list[torch.Tensor]) -> Sequence[torch.Tensor] | None:
        """Nothing if a simulated device's values lie outside the operation's domain."""
        while True:
            try:
                with torch.autocast("cpu", enabled=False):
                    results = self._function(self._arguments(values, self._widths[0]))
            except (RuntimeError, IndexError, ValueError):
                if self._has_run:
                    return None
                if len(self._widths) == 1:
                    raise
                del self._widths[0]
            else:
                self._has_run = True
                return results

    def _arguments(self, values: list[torch.Tensor], width: torch.dtype | None) -> Any:
        remaining = iter(values)

        def filled(leaf: Any) -> Any:
            if isinstance(leaf, _Slot):
                dense = from_float64(next(remaining), leaf.dtype, width)
                # Some operators take nothing but compressed rows.
                return dense.to_sparse_csr() if leaf.layout == torch.sparse_csr else dense
            if isinstance(leaf, torch.dtype) and width is not None:
                return (
                    _COMPLEX[width]
                    if leaf.is_complex
                    else width
                    if leaf.is_floating_point
                    else leaf
                )
            return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

        return tree_unflatten([filled(leaf) for leaf in self._leaves], self._layout)

    def keep_types(self) -> None:
        """For an operation on the bits of its inputs."""
        self._widths = [None]
