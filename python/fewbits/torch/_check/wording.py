"""The result of checking a model, in words."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fewbits._diagnosis import Diagnosis, Fault

if TYPE_CHECKING:
    from fewbits.torch._check.result import ModelDiagnosis

_MOST_LINES = 10


def label(module: str) -> str:
    return module or "the model's own code"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(label, names[:most])) + rest


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(share * 1000) / 10:g}%"


def sentence_of(detail: Diagnosis) -> str:
    """PyTorch's own modules have no line in the user's code to begin with."""
    return detail.sentence.removeprefix("reference: ")


def _fault_line(result: "ModelDiagnosis", fault: Fault) -> str:
    return f"{label(fault.stage)}: {sentence_of(result.details[fault.stage])}"


def _printable(text: str) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def _gaps(result: "ModelDiagnosis") -> str:
    text = f"; not covered: {some_of(result.unchecked)}" if result.unchecked else ""
    if result.unprobed:
        text += f"; these inputs may hide the epsilon of {some_of(result.unprobed)}"
    if unjudged := sum(each.unjudged for each in result.checkpoints):
        text += "; not judged, for padding, a near tie or a legal overflow: "
        text += counted(unjudged, "element")
    return text


def first_line(result: "ModelDiagnosis") -> str:
    share = f"{percent(result.coverage)} of the multiply-adds"
    if result.faults:
        later = len(result.faults) - 1
        line = _fault_line(result, result.faults[0])
        line += f" (also faulty: {counted(later, 'later module')})" if later else ""
    elif result.verdict == "rounding":
        count = counted(len(result.checkpoints), "checkpoint")
        line = f"no fault: all is rounding at {count}, covering {share}{_gaps(result)}"
    elif result.unpaired and (result.coverage > 0 or not result.checkpoints):
        line = (
            f"undecided: the reference has nothing like {some_of(result.unpaired[::-1])}, and the "
            f"rest covers {share}; pair them with names=, and compare the inputs and the shapes"
        )
    else:
        line = (
            f"undecided: no checkpoint behind a product would show an error of "
            f"{100 * result.must_see:g}%; record more modules, or state narrower permissions"
        )
    return _printable(line)


def text_of(result: "ModelDiagnosis") -> str:
    lines = [f"  also {_fault_line(result, x)}" for x in result.faults[1 : _MOST_LINES + 1]]
    if rest := [fault.stage for fault in result.faults[_MOST_LINES + 1 :]]:
        lines.append(f"  also {some_of(rest)}")
    if result.verdict != "rounding":
        lines.append(f"  coverage: {percent(result.coverage)} of the multiply-adds{_gaps(result)}")
    lines += [f"  note: {note}" for note in result.notes]
    lines += [
        f"  paired by {x.basis}: {x.model} = {x.reference}" for x in result.pairs[:_MOST_LINES]
    ]
    if len(result.pairs) > _MOST_LINES:
        lines.append(f"  and {len(result.pairs) - _MOST_LINES} more in .pairs")
    if result.unpaired:
        lines.append(f"  without a pair: {some_of(result.unpaired)}")
    return "\n".join([result.sentence, *map(_printable, lines)])
