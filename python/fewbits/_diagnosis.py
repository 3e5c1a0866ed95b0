"""Telling rounding from faults."""

import html
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from numpy.typing import ArrayLike

from fewbits import _core
from fewbits._types import NumberType

MUST_SEE = 0.1
Verdict = Literal["rounding", "fault", "undecided"]


class Fault(NamedTuple):
    """Where a device first went wrong, and how."""

    stage: str
    cause: str
    detail: str


@dataclass(frozen=True, repr=False)
class Comparison:
    """How two tensors differ. Print it, or read `to_dict()`. True if all is within tolerance."""

    _text: str
    _json: str

    def to_dict(self) -> dict[str, Any]:
        """What the command's `--json` writes: non-finite numbers are "nan", "inf" and "-inf"."""
        result: dict[str, Any] = json.loads(self._json)
        return result

    def __repr__(self) -> str:
        return self._text.rstrip()

    def __bool__(self) -> bool:
        return bool(self.to_dict()["outside_tolerance"] == 0)


class _Rendered(NamedTuple):
    """What a diagnosis becomes when it is pickled: its reports, without the case's tensors."""

    verdict: str
    first_fault: tuple[str, str, str] | None
    text: str
    json: str
    html: str

    def to_text(self) -> str:
        return self.text

    def to_json(self) -> str:
        return self.json

    def to_html(self) -> str:
        return self.html

    def save(self, folder: bytes) -> None:
        raise ValueError("a diagnosis that was pickled has no tensors; save it where it was made")


class Diagnosis:
    """Rounding or a fault, where, and why. Print it, or read `to_dict()`."""

    def __init__(self, found: "_core._Diagnosed | _Rendered") -> None:
        self._found = found

    @property
    def verdict(self) -> Verdict:
        return cast(Verdict, self._found.verdict)

    @property
    def sentence(self) -> str:
        """The result in one line, for a bug report."""
        return self._found.to_text().partition("\n")[0]

    @property
    def first_fault(self) -> Fault | None:
        """The first faulty stage with its cause and detail, or None."""
        fault = self._found.first_fault
        return None if fault is None else Fault(*fault)

    def to_dict(self) -> dict[str, Any]:
        """What the command's `--json` writes: non-finite numbers are "nan", "inf" and "-inf"."""
        result: dict[str, Any] = json.loads(self._found.to_json())
        return result

    def to_html(self) -> str:
        """One self-contained page. Save it as UTF-8."""
        return self._found.to_html()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the case into a folder, from which `fewbits diagnose` gives this result again.

        The tensors are written as they are now. The folder appears whole or not at all.
        """
        self._found.save(os.fsencode(folder))

    def __repr__(self) -> str:
        return self._found.to_text().rstrip()

    def __bool__(self) -> bool:
        # Otherwise `assert fb.diagnose(case)` would always pass.
        raise TypeError("a Diagnosis is neither true nor false; test its .verdict")

    def __reduce__(self) -> tuple[type["Diagnosis"], tuple[_Rendered]]:
        found = self._found
        reports = found.to_text(), found.to_json(), found.to_html()
        return Diagnosis, (_Rendered(found.verdict, found.first_fault, *reports),)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style sheet out of the notebook.
        page = html.escape(self.to_html())
        return f'<iframe srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def diagnose(
    case: str | os.PathLike[str] | Mapping[str, Any],
    *,
    from_stage: str | None = None,
    must_see: float | None = None,
    atol: float = 0.001,
    rtol: float = 0.02,
) -> Diagnosis:
    """Tell whether a kernel's error is rounding or a fault, where, and why.

    `case` is a case file, its folder, or the same structure as a dict, in which an array or a
    Quantized may stand for any path. With `from_stage`, that stage's actual values are taken as
    given and all later stages are replayed from them. The verdict is `undecided` unless a relative
    error of `must_see` (the case's, or 0.1) would have shown. `atol` and `rtol` decide which
    elements the figures count as failing, and never the verdict.
    """
    if not isinstance(case, Mapping | str | bytes | os.PathLike):
        raise TypeError(f"case must be a path or a dict, not {type(case).__name__}")
    source = case if isinstance(case, Mapping) else os.fsencode(case)
    return Diagnosis(_core._diagnose(source, from_stage, must_see, atol, rtol))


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
