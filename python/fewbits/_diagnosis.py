"""Telling rounding from faults."""

import html
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fewbits import _core
from fewbits._interop import type_text
from fewbits._types import NumberType

_DEEPEST_NESTING = 8
_TENSOR_KEYS = ("actual", "reference", "file", "scales")


class Fault(NamedTuple):
    """Where a device first went wrong, and how."""

    stage: str
    cause: str
    detail: str


@dataclass(frozen=True, repr=False)
class _Result:
    _text: str
    _json: str

    def to_dict(self) -> dict[str, Any]:
        """What the command's `--json` writes: non-finite numbers are "nan", "inf" and "-inf"."""
        result: dict[str, Any] = json.loads(self._json)
        return result

    def __repr__(self) -> str:
        return self._text.rstrip()


class Comparison(_Result):
    """How two tensors differ. Print it, or read `to_dict()`. True if all is within tolerance."""

    def __bool__(self) -> bool:
        return bool(self.to_dict()["outside_tolerance"] == 0)


@dataclass(frozen=True, repr=False)
class Diagnosis(_Result):
    """Rounding or a fault, where, and why. Print it, or read `to_dict()`."""

    _html: str

    @property
    def verdict(self) -> Literal["rounding", "fault", "undecided"]:
        verdict: Literal["rounding", "fault", "undecided"] = self.to_dict()["verdict"]
        return verdict

    @property
    def sentence(self) -> str:
        """The result in one line, for a bug report."""
        return self._text.partition("\n")[0]

    @property
    def first_fault(self) -> Fault | None:
        """The first faulty stage with its cause and detail, or None."""
        fault = self.to_dict()["first_fault"]
        return None if fault is None else Fault(fault["stage"], fault["cause"], fault["detail"])

    def to_html(self) -> str:
        """One self-contained page. Save it as UTF-8."""
        return self._html

    def __bool__(self) -> bool:
        # Otherwise `assert fb.diagnose(case)` would always pass.
        raise TypeError("a Diagnosis is neither true nor false; test its .verdict")

    def _repr_html_(self) -> str:
        # A frame keeps the page's style sheet out of the notebook.
        page = html.escape(self._html)
        return f'<iframe srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def _plain(value: object, depth: int = 0, is_tensor: bool = False, in_tensors: bool = False) -> Any:
    """A case in the few types that the native reader knows, with texts as bytes."""
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"the case nests more than {_DEEPEST_NESTING} deep")
    if isinstance(value, Mapping):
        entries = {}
        for key, entry in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the keys of a case are texts, not {key!r}")
            word = key.lower()
            if entry is not None:
                entries[os.fsencode(key)] = _plain(
                    entry,
                    depth + 1,
                    in_tensors or word in _TENSOR_KEYS,
                    (depth, word) == (0, "tensors"),
                )
        return entries
    if isinstance(value, list | tuple):
        return np.asarray(value) if is_tensor else [_plain(item, depth + 1) for item in value]
    if isinstance(value, str | os.PathLike):
        return os.fsencode(value)
    if isinstance(value, _core.Format):
        return str(value).encode()
    if isinstance(value, np.dtype | type) or type(value).__name__ == "dtype":
        return type_text(value, "a type in the case").encode()
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    return value


def diagnose(
    case: str | os.PathLike[str] | Mapping[str, Any],
    *,
    from_stage: str | None = None,
    atol: float = 0.001,
    rtol: float = 0.02,
) -> Diagnosis:
    """Tell whether a kernel's error is rounding or a fault, where, and why.

    `case` is a case file, its folder, or the same structure as a dict, in which an array or a
    Quantized may stand for any path. With `from_stage`, that stage's actual values are taken as
    given and all later stages are replayed from them. `atol` and `rtol` decide which elements the
    figures count as failing, and never the verdict.
    """
    if isinstance(case, Mapping):
        return Diagnosis(*_core._diagnose_dict(_plain(case), from_stage, atol, rtol))
    if not isinstance(case, str | bytes | os.PathLike):
        raise TypeError(f"case must be a path or a dict, not {type(case).__name__}")
    return Diagnosis(*_core._diagnose_file(os.fsencode(case), from_stage, atol, rtol))


def compare(
    actual: ArrayLike | _core.Quantized,
    reference: ArrayLike | _core.Quantized,
    *,
    fmt: "NumberType | None" = None,
    atol: float = 0.001,
    rtol: float = 0.02,
) -> Comparison:
    """Error figures, distance in ULP, a fitted factor and the pattern of differences.

    ULP are those of `fmt`; by default, of the narrowest common format that holds `actual`. There
    is no verdict: that needs the inputs, and `diagnose`.
    """
    a, r = (x.dequantize() if isinstance(x, _core.Quantized) else x for x in (actual, reference))
    return Comparison(*_core._compare(a, r, fmt, atol, rtol))
