"""Weights that the model holds only as codes, which every quantiser chooses in its own way.

A projection gives its weight for the identity matrix. That stands in for the reference's if it is
as near to it as the declared type allows.
"""

import contextlib
import math

import torch
from torch.nn.functional import one_hot

from fewbits.torch._check.offers import Offer
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.watching import REFUSALS, Call, Spot, tensors_of, undisturbed
from fewbits.torch._quantize import quantize

# Against the errors of rounding to nearest, by root mean squares. Truncation doubles them.
_MOST_IN_ALL = 1.5
_MOST_IN_A_LINE = 3
# A factor on the weight may account for this share of its errors, as a clipped range does.
_MOST_AS_FACTOR = 0.3
_ROWS_AT_ONCE = 1024


def _is_quantised(rows: torch.Tensor, exact: torch.Tensor, kind: str) -> bool:
    errors, usual = (rows - exact).square(), (quantize(exact, kind) - exact).square()
    # A line that happens to be exact, as its largest values are, says nothing of the steps.
    lines = [(errors.mean(axis), usual.mean(axis).clamp(min=usual.mean())) for axis in (0, 1)]
    factor = ((rows - exact) * exact).sum() / exact.norm()
    return bool(
        errors.sum() <= _MOST_IN_ALL**2 * usual.sum()
        and all((own <= _MOST_IN_A_LINE**2 * limit).all() for own, limit in lines)
        and factor**2 <= _MOST_AS_FACTOR**2 * usual.sum()
    )


class Codes:
    def __init__(self, recording: Recording, pairing: Pairing) -> None:
        self.taken: dict[str, None] = {}  # The reference's modules whose weights have a stand-in.
        self._recording = recording
        self._inputs = {
            spot[:2]: x for spot, x in recording.tensors.items() if spot.side == "input"
        }
        self._offers: dict[tuple[str, int], Offer] = {
            spot[:2]: pair.offer for spot, pair in pairing.pairs.items() if spot.side == "output"
        }

    def stand_in(self, rows: torch.Tensor, call: Call, kind: str) -> torch.Tensor | None:
        """For the weight of this call, which has a row for each of its outputs."""
        offer = self._offers.get((call.name, call.number))
        if offer is None or offer.is_reordered or offer.spot.side != "output":
            return None
        spots = offer.spot, *offer.beside
        inputs = [self._recording.calls[spot[:2]].slots() for spot in spots]
        if any([x.shape[-1:] for x in slots] != [rows.shape[1:]] for slots in inputs):
            return None
        with contextlib.suppress(*REFUSALS):
            ours = offer.arrange([self._weight_of(spot, rows.shape[1]) for spot in spots]).T
            if ours.shape == rows.shape and _is_quantised(ours, rows.detach().float(), kind):
                self.taken[call.name] = None
                return ours
        return None

    def _weight_of(self, output: Spot, depth: int) -> torch.Tensor:
        call = self._recording.calls[output[:2]]
        # Inputs of this size survive the module's own cast, and a bias cancels between the signs.
        given = self._inputs[output[:2]]
        size = 2.0 ** (math.frexp(float(given.abs().max()))[1] - 1)

        def outputs(inputs: torch.Tensor) -> torch.Tensor:
            args, kwargs = call.arguments_with(
                [inputs.reshape(*[1] * (given.dim() - 2), -1, depth)]
            )
            with undisturbed(call.module):
                found = tensors_of(call.module(*args, **kwargs))[output.path]
            return found.cpu().float().reshape(len(inputs), -1)

        parts = (size * one_hot(x, depth) for x in torch.arange(depth).split(_ROWS_AT_ONCE))
        return torch.cat([(outputs(x) - outputs(-x)) / (2 * size) for x in parts])
