"""The arithmetic that a kernel may use, as the keys of a stage."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fewbits import _core
from fewbits._interop import type_text

_PRODUCTS = frozenset({"matmul", "conv2d"})
_SUMS = frozenset({"sum", "mean", "softmax", "log-softmax", "layer-norm"})
_FLOAT64 = "fp64"


def format_name(kind: Any, argument: str = "the type") -> str:
    text = str(kind) if isinstance(kind, _core.Format) else type_text(kind, argument)
    return _FLOAT64 if text.lower() in (_FLOAT64, "float64") else str(_core.Format.parse(text))


_NAMES = {
    dtype: format_name(dtype)
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16)
}


def _eps(name: str) -> float:
    return 0.0 if name == _FLOAT64 else _core.Format.parse(name).eps


def is_narrow_format(name: str | None) -> bool:
    return name not in (None, "fp32", _FLOAT64)


@dataclass(frozen=True)
class Permissions:
    working: str | None = None
    operands: tuple[str, ...] | None = None
    accumulate: str = "fp32"
    # Otherwise the reference's own types are permitted too, however narrow.
    is_working_stated: bool = False
    # What FP8 casts do beyond their range: kernels saturate, unless their results show otherwise.
    overflows: bool = False

    @staticmethod
    def stated(working: Any, operands: Any, accumulate: str) -> "Permissions":
        if not isinstance(accumulate, str):
            raise TypeError(f"accumulate must be a text such as 'h100', not {accumulate!r}")
        name = None if working is None else format_name(working, "working")
        if name not in (None, _FLOAT64) and _core.Format.parse(name or "").bits < 16:
            raise ValueError(
                f"working is a format of at least 16 bits, not {name}; give narrower types as "
                "operands, or cast to them in the reference"
            )
        pair = None
        if operands is not None:
            types = operands if isinstance(operands, list | tuple) else [operands]
            if len(types) not in (1, 2):
                raise ValueError(f"operands takes one number type or two, not {len(types)}")
            pair = tuple(
                str(each) if isinstance(each, _core.Format) else type_text(each, "operands")
                for each in (types[0], types[-1])
            )
        # A misspelt declaration is an error even if the reference has no product.
        one = [[1.0]]
        _core.matmul(one, one, operands=list(pair or ["fp32"] * 2), accumulate="exact")
        _core._check_sums(accumulate)
        return Permissions(name, pair, accumulate, name is not None)

    @property
    def is_narrow(self) -> bool:
        return is_narrow_format(self.working)

    def given(
        self, inputs: Iterable[torch.Tensor], results: Sequence[torch.Tensor]
    ) -> "Permissions":
        """With what follows from the kernel's tensors."""
        names = [_NAMES[t.dtype] for t in [*inputs, *results] if t.dtype in _NAMES]
        narrow = [t for t in results if t.is_floating_point() and t.dtype not in _NAMES]
        return replace(
            self,
            working=self.working or max(names, key=_eps, default="fp32"),
            overflows=any(not t.float().isfinite().all() for t in narrow),
        )

    def type_of(self, dtype: torch.dtype) -> str:
        """A stage's `output` for a result of this type."""
        if not dtype.is_floating_point:
            return "integer"
        if dtype not in _NAMES:
            return format_name(dtype) + (",overflow=ieee" if self.overflows else "")
        return _NAMES[dtype]

    def keys(self, op: str, dtype: torch.dtype, is_data: bool, is_foreign: bool) -> dict[str, Any]:
        """For a step that computes. `is_data` if it depends on the kernel's floats: a table that
        is made of positions and constants stays in the reference's type."""
        assert self.working is not None
        output = self.type_of(dtype)
        if output == _FLOAT64 and self.working != _FLOAT64:
            output = "fp32"
        if output in ("integer", _FLOAT64) or op == "cast":
            return {"output": output}
        own = output if dtype in _NAMES else "fp32"
        working = "fp32" if self.working == _FLOAT64 or not is_data else self.working
        if is_data and self.is_working_stated and _eps(own) > _eps(working):
            output = own = working
        narrowest = max(own, working, key=_eps)
        keys: dict[str, Any] = {"output": output}
        if op in _PRODUCTS:
            keys["operands"] = list(self.operands) if self.operands and is_data else narrowest
        else:
            keys["compute"] = narrowest
        if is_data and not is_foreign and (op in _PRODUCTS or op in _SUMS):
            keys["accumulate"] = self.accumulate
        return keys
