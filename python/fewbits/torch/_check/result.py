"""The result of checking a model."""

import html
import math
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from fewbits._diagnosis import Diagnosis, Fault, Verdict
from fewbits.torch._check.page import page_of
from fewbits.torch._check.wording import first_line, text_of


class Checkpoint(NamedTuple):
    """One recorded tensor that was judged."""

    module: str  # The innermost module that holds its steps, or its fault.
    tensor: str  # Such as "input of layers.0.attn.out".
    verdict: Verdict
    error_over_noise: float  # A root mean square, which is at most about 1 where all is well.
    blind_spot: float  # The least relative error that would have shown.
    unjudged: int  # Elements that may have any value, as after a near tie.
    drift: float  # Relative, from the reference on its own.
    rounding_drift: float  # What rounding alone makes of that.


class Paired(NamedTuple):
    """A tensor of the model, and the reference's under another name."""

    model: str
    reference: str
    basis: str  # "name", "values" or "position".


@dataclass(frozen=True, repr=False, eq=False)
class ModelDiagnosis:
    """Rounding or a fault, in which module, and why. Print it, or save `to_html()`.

    Modules go by their dotted names in the reference, and the model's own code by "".
    """

    verdict: Verdict
    faults: list[Fault]
    """One for each faulty module, in the order of the run."""
    coverage: float
    """The share of the reference's multiply-adds under a checkpoint that meets `must_see`."""
    unchecked: list[str]
    """The modules that no such checkpoint covers."""
    unprobed: list[str]
    """The norms that could not be run on small values, so these inputs may hide their epsilon."""
    checkpoints: list[Checkpoint]
    pairs: list[Paired]
    unpaired: list[str]
    """The model's outputs that have no counterpart in the reference."""
    details: dict[str, Diagnosis]
    """The diagnosis of each module that is faulty or undecided."""
    notes: list[str]
    must_see: float

    @property
    def first_fault(self) -> Fault | None:
        return self.faults[0] if self.faults else None

    @property
    def sentence(self) -> str:
        """The result in one line, for a bug report."""
        return first_line(self)

    def to_dict(self) -> dict[str, Any]:
        """All but `details`, for JSON: non-finite numbers are "nan" and "inf"."""

        def plain(row: Any) -> dict[str, Any]:
            return {
                key: str(x) if isinstance(x, float) and not math.isfinite(x) else x
                for key, x in row._asdict().items()
            }

        lists = ("faults", "checkpoints", "pairs")
        return {
            "version": 1,
            "sentence": self.sentence,
            "first_fault": self.first_fault and plain(self.first_fault),
            **{key: x for key, x in vars(self).items() if key != "details"},
            **{key: [plain(row) for row in getattr(self, key)] for key in lists},
        }

    def to_html(self) -> str:
        """One self-contained page. Save it as UTF-8."""
        return page_of(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the case of the first faulty module, which `fewbits diagnose` reproduces."""
        if self.first_fault is None:
            raise ValueError("no module is faulty, so there is no case to save")
        self.details[self.first_fault.stage].save(folder)

    def __repr__(self) -> str:
        return text_of(self)

    def __bool__(self) -> bool:
        # Otherwise `assert check(...)` would always pass.
        raise TypeError("a ModelDiagnosis is neither true nor false; test its .verdict")

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        return f'<iframe srcdoc="{page}" style="width:100%;height:900px;border:0"></iframe>'
