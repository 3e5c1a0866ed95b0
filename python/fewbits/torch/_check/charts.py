"""Charts with a model's checkpoints along the bottom, and a logarithmic scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from fewbits.torch._check.wording import label

if TYPE_CHECKING:
    from fewbits.torch._check.result import Checkpoint

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1060, 230, 64, 1052, 12, 200
_MOST_LABELS = 10


@dataclass
class _Axes:
    count: int
    low: int  # Powers of ten.
    high: int

    def x(self, index: float) -> float:
        return round(_LEFT + (index + 0.5) * (_RIGHT - _LEFT) / self.count, 1)

    def y(self, value: float) -> float:
        power = math.log10(max(value, 10.0**self.low)) if value < math.inf else self.high
        share = (min(power, self.high) - self.low) / (self.high - self.low)
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _block_of(module: str) -> str:
    """Such as "layers.3", or nothing outside a list of blocks."""
    parts = module.split(".")
    place = next((i for i, part in enumerate(parts) if part.isdigit()), None)
    return "" if place is None else ".".join(parts[max(place - 1, 0) : place + 1])


def _frame(rows: Sequence["Checkpoint"], axes: _Axes, is_percent: bool, marks: list[str]) -> str:
    parts = []
    for power in range(axes.low, axes.high + 1):
        y = axes.y(10.0**power)
        text = f"{100 * 10.0**power:g}%" if is_percent else f"{10.0**power:g}"
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{text}</text>')
    room, last, previous = (_RIGHT - _LEFT) / _MOST_LABELS, -math.inf, ""
    for index, row in enumerate(rows):
        block, x = _block_of(row.module) or previous, axes.x(index - 0.5)
        if block != previous and last + room * 0.9 <= x <= _RIGHT - room / 2:
            parts.append(f'<path class="axis" d="M{x} {_BOTTOM}v8"/>')
            parts.append(f'<text x="{x}" y="{_BOTTOM + 21}">{escape(block[-16:])}</text>')
            last = x
        previous = block
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join(parts + marks)}</svg>'


def _powers(values: list[float]) -> list[float]:
    return [math.log10(x) for x in values if 0 < x < math.inf] or [0]


def noise_chart(rows: Sequence["Checkpoint"]) -> str:
    highest = max(_powers([row.error_over_noise for row in rows]))
    axes = _Axes(len(rows), -2, min(max(math.ceil(highest), 1), 6))
    width = min(max(0.8 * (_RIGHT - _LEFT) / len(rows), 0.8), 24)
    marks = []
    for index, row in sorted(enumerate(rows), key=lambda each: each[1].verdict != "rounding"):
        x, y = axes.x(index), axes.y(row.error_over_noise)
        dot = f'<circle cx="{x}" cy="{y}" r="4"/>' if row.verdict != "rounding" else ""
        marks.append(
            f'<g class="mark {row.verdict}"><title>{escape(label(row.module))}: '
            f"{row.error_over_noise:.3g}</title>"
            f'<path d="M{x} {_BOTTOM}V{y}" stroke-width="{width:.1f}"/>{dot}</g>'
        )
    marks.append(f'<path class="limit" d="M{_LEFT} {axes.y(1)}H{_RIGHT}"/>')
    return _frame(rows, axes, False, marks)


def drift_chart(rows: Sequence["Checkpoint"]) -> str:
    curves = {"explained": [x.rounding_drift for x in rows], "drift": [x.drift for x in rows]}
    powers = _powers([value for values in curves.values() for value in values])
    high = math.ceil(max(powers))
    axes = _Axes(len(rows), max(min(math.floor(min(powers)), high - 1), high - 8), high)
    marks = [
        f'<path class="onset" d="M{axes.x(index)} {_TOP}V{_BOTTOM}"/>'
        for index, row in enumerate(rows)
        if row.verdict == "fault"
    ]
    for kind, values in curves.items():
        points = " ".join(f"{axes.x(i)},{axes.y(x)}" for i, x in enumerate(values) if x < math.inf)
        marks.append(f'<polyline class="{kind}" points="{points}"/>')
    return _frame(rows, axes, True, marks)
