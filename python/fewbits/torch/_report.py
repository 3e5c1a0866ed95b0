"""What a recipe's casts lost, for each layer, product and operand."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch

from fewbits._core import Quantized, _cast_damage

# Of one cast: the underflows, the clipped values, and the summed squares of values and of errors.
Damage = tuple[int, int, float, float]


def damage_of(values: torch.Tensor, cast: Any) -> Damage:
    return _cast_damage(values.cpu(), cast if isinstance(cast, Quantized) else cast.cpu())


@dataclasses.dataclass(frozen=True)
class Row:
    """All casts of one operand. The shares run from 0 to 1."""

    layer: str
    product: str
    operand: str
    type: str
    # Values that were not zero, and became zero.
    underflowed: float
    # Values beyond the largest one that their scale allows.
    saturated: float
    snr_db: float
    casts: int
    # Casts whose input held Inf or NaN. The other figures leave them out.
    non_finite: int


@dataclasses.dataclass
class Losses:
    """The sums behind a `Row`."""

    casts: int = 0
    non_finite: int = 0
    values: int = 0
    underflows: int = 0
    clips: int = 0
    # Of each cast's own ratio of noise to signal, so that a loss scale favours no step.
    noise: float = 0
    weight: int = 0

    def add(self, damage: Damage, count: int) -> None:
        underflows, clips, signal, noise = damage
        self.values += count
        self.underflows += underflows
        self.clips += clips
        if signal > 0 and math.isfinite(noise):
            self.noise += count * noise / signal
            self.weight += count

    def row(self, layer: str, product: str, operand: str, text: str) -> Row:
        snr = 10 * math.log10(self.weight / self.noise) if self.noise else math.inf
        if self.clips and not self.weight:  # Every cast overflowed.
            snr = -math.inf
        under, over = (count / max(self.values, 1) for count in (self.underflows, self.clips))
        return Row(layer, product, operand, text, under, over, snr, self.casts, self.non_finite)


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.2%}" if share else "0"


@dataclasses.dataclass(frozen=True)
class Report:
    """Rows in the order in which the layers first ran. It prints as a table."""

    rows: tuple[Row, ...]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def worst(self, count: int = 5) -> "Report":
        """The rows with the lowest SNR."""
        return Report(tuple(sorted(self.rows, key=lambda row: row.snr_db)[:count]))

    def to_dict(self) -> dict[str, Any]:
        """For JSON, so an SNR that is not finite is "inf" or "-inf"."""
        rows = [dataclasses.asdict(row) for row in self.rows]
        for row in rows:
            row["snr_db"] = row["snr_db"] if math.isfinite(row["snr_db"]) else str(row["snr_db"])
        return {"version": 1, "rows": rows}

    def __repr__(self) -> str:
        if not self.rows:
            return "Nothing has been cast."
        lines = [("layer", "product", "operand", "underflowed", "saturated", "SNR", "not finite")]
        lines += [
            (
                *(repr(row.layer)[1:-1] or "(model)", row.product, row.operand),
                *(_percent(row.underflowed), _percent(row.saturated)),
                "exact" if row.snr_db == math.inf else f"{row.snr_db:.1f} dB",
                f"{row.non_finite} of {row.casts}",
            )
            for row in self.rows
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        layout = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("<<<>>>>", widths, strict=True)
        )
        return "\n".join(layout.format(*line) for line in lines)
