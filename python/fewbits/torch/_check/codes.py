"""Weights that the model holds only as codes, which every quantiser chooses in its own way.

A projection gives its weight for the identity matrix. That stands in for the reference's if it is
as near to it as the declared type allows.
"""

import math

import torch
from torch.nn.functional import one_hot

from fewbits.torch._check.offers import Offer
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording, is_same
from fewbits.torch._check.watching import Call, Spot, alone, output_of, state_of
from fewbits.torch._quantize import quantize

# Against the errors of rounding to nearest, by root mean squares. Truncation doubles them.
_MOST_IN_ALL = 1.5
_MOST_IN_A_LINE = 3
# A factor on the weight may account for this share of its errors, as a clipped range does.
_MOST_AS_FACTOR = 0.3
_ROWS_AT_ONCE = 1024
# The identity grows by this factor, at most this often, until its product outweighs the bias.
_GROWTH, _MOST_GROWTHS = 4, 10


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


class _Projection:
    """One of the model's, which is run again."""

    def __init__(self, call: Call, path: str, given: torch.Tensor, result: torch.Tensor) -> None:
        self._call, self._path, self._given = call, path, given
        self._epsilon = max(torch.finfo(x.dtype).eps for x in (given, result))
        self._state: dict[str, torch.Tensor] = {}
        self._needs_hooks = False
        if any(x._forward_pre_hooks or x._forward_hooks for x in call.module.modules()):
            try:
                with alone(call.module):
                    self._needs_hooks = not is_same(output_of(call, path, [given]).cpu(), result)
            except Exception:
                self._needs_hooks = True

    def _outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        shaped = inputs.reshape(*[1] * (self._given.dim() - 2), *inputs.shape)
        with alone(self._call.module, with_hooks=self._needs_hooks):
            found = output_of(self._call, self._path, [shaped], state=self._state)
        return found.cpu().float().reshape(len(inputs), -1)

    def _read(self, size: float) -> tuple[torch.Tensor, torch.Tensor]:
        """The transposed weight, and the bias, which cancels between the signs."""
        depth = self._given.shape[-1]
        weights = []
        for places in torch.arange(depth).split(_ROWS_AT_ONCE):
            up, down = (self._outputs(x * one_hot(places, depth)) for x in (size, -size))
            weights.append((up - down) / (2 * size))
        return torch.cat(weights), (up + down).mean(0) / 2

    def weight(self) -> torch.Tensor:
        """Outputs are rounded after the bias is added, which must not drown the weight."""
        # Inputs of this size survive the module's own cast.
        size = 2.0 ** (math.frexp(float(self._given.abs().max()))[1] - 1)
        weight, bias = self._read(size)
        # Where the bias can be taken out, that also serves inputs with a fixed scale.
        leeway = self._epsilon * (bias.abs() + size * weight.abs().mean(0))
        self._state = {
            name: torch.zeros_like(x)
            for name, x in state_of(self._call.module).items()
            if x.shape == bias.shape and x.is_floating_point() and x.itemsize > 1 and x.any()
            if ((x.cpu() - bias).abs() <= leeway).all()
        }
        if self._state:
            weight, bias = self._read(size)
        for _ in range(_MOST_GROWTHS):
            products = size * weight.abs().mean(0)
            # A column of zeros is pruned, unless all are.
            if products.any() and (_GROWTH * bias.abs() <= products)[products > 0].all():
                break
            larger = self._read(size * _GROWTH)[0]
            # Otherwise it has overflowed, or the module has clipped its inputs.
            rounding = 2 * self._epsilon * (bias.abs() / size + weight.abs())
            if not ((larger - weight).abs() <= rounding).all():
                break
            size, weight = size * _GROWTH, larger
        return weight


class Codes:
    def __init__(self, recording: Recording, pairing: Pairing) -> None:
        self.taken: dict[str, None] = {}  # The reference's modules whose weights have a stand-in.
        self.unread: dict[str, None] = {}  # Those whose counterpart cannot run alone.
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
        try:
            ours = offer.arrange([self._weight_of(spot) for spot in spots]).T
        except Exception:  # A module may raise anything when it runs without its surroundings.
            self.unread[call.name] = None
            return None
        if ours.shape != rows.shape or not _is_quantised(ours, rows.detach().float(), kind):
            return None
        self.taken[call.name] = None
        return ours

    def _weight_of(self, output: Spot) -> torch.Tensor:
        call, given = self._recording.calls[output[:2]], self._inputs[output[:2]]
        return _Projection(call, output.path, given, self._recording.tensors[output]).weight()
