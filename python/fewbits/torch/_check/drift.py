"""How far the model is from the reference on its own, and how far rounding alone would take it."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial

import torch

from fewbits.torch._check.judging import Finding
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.sketches import Change, Survey, distance
from fewbits.torch._check.watching import Spot


def _shaken(size: float, generator: torch.Generator, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    is_up = torch.rand(tensor.shape, generator=generator) < 0.5
    return tensor * torch.where(is_up, 1 + size, 1 - size).to(tensor.device)


def drifts(
    findings: list[Finding], pairing: Pairing, run: Callable[[Mapping[Spot, Change]], Survey]
) -> list[tuple[float, float]]:
    """Both figures for each finding. The second is from a run of the reference in which each
    checkpoint gets random errors as large as its own, or as the median one's if it is faulty."""
    local = pairing.local_distances()
    sizes = {x.spot: local[x.spot] for x in findings if x.verdict != "fault" and x.spot in local}
    usual = statistics.median(sizes.values() or [0])
    generator = torch.Generator().manual_seed(0)
    shaken = run({x.spot: partial(_shaken, sizes.get(x.spot, usual), generator) for x in findings})
    free, found = pairing.free.computed, []
    for spot in (finding.spot for finding in findings):
        others = pairing.pairs[spot].offer.sketch, shaken.passed_on.get(spot)
        model, rounding = (
            distance(free[spot], x) if x and spot in free else float("inf") for x in others
        )
        found.append((model, rounding))
    return found
