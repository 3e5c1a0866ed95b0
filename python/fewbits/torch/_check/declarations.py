"""The arithmetic that each module of the reference is permitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from fewbits._recording import Permissions
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._check.namesakes import nearest
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.watching import Call
from fewbits.torch._history import with_scale_for
from fewbits.torch._layer import layer_of
from fewbits.torch._linear import arithmetic_of
from fewbits.torch._patterns import selects


@dataclass(frozen=True)
class Declared:
    permissions: Permissions
    # What `emulate` does in products with a weight, and in those of two activations.
    with_weights: Arithmetic | None = None
    attention: Arithmetic | None = None


def _attention_of(module: torch.nn.Module) -> Arithmetic | None:
    layer = layer_of(module)
    if layer is None or layer.arithmetic is None or layer.run.attention is None:
        return None
    attention = layer.run.attention
    return attention if isinstance(attention, Arithmetic) else attention.products["forward"]


def _with_fused_scale(operands: tuple[str, ...], fused: torch.nn.Module) -> tuple[str, str]:
    """A scale for the whole tensor follows from the fused weight, and not from one part of it."""
    weights = [x for x in fused.parameters() if x.dim() > 1 and x.is_floating_point()]
    if len(weights) != 1 or weights[0].itemsize == 1 or not weights[0].isfinite().all():
        return operands[0], operands[1]
    return operands[0], with_scale_for(operands[1], float(weights[0].detach().abs().max()))


class Declarations:
    def __init__(
        self, everywhere: dict[str, Any], declare: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self._everywhere, self._declare = everywhere, declare
        self._stated = Permissions.stated(**everywhere)
        for pattern, keys in declare.items():
            if not isinstance(keys, Mapping) or keys.keys() - everywhere.keys():
                raise ValueError(
                    f"declare[{pattern!r}] must be a dict of working, operands and accumulate, "
                    f"not {keys!r}"
                )
            Permissions.stated(**everywhere | dict(keys))
        self._ours: dict[str, Call] = {}  # By the reference's names.
        self._parts: set[str] = set()  # Projections that the model has fused with others.
        self._known: dict[str, Declared] = {}

    def fit(self, recording: Recording, pairing: Pairing) -> None:
        """Takes in what follows from the model's types and from its pairs."""
        self._stated = self._stated.given(recording.tensors.values(), [])
        for spot, pair in pairing.pairs.items():
            if spot.side == "output":
                self._ours[spot.module] = recording.calls[pair.offer.spot[:2]]
                if pair.offer.columns:
                    self._parts.add(spot.module)
        for (name, _), call in recording.calls.items():
            if name in pairing.translated:
                self._ours.setdefault(pairing.translated[name], call)
        names = {name for name, _ in [*pairing.free.calls, *recording.calls]}
        for pattern in self._declare:
            if not any(selects(pattern, name) for name in names):
                raise ValueError(
                    f"declare: no module is called {pattern!r}{nearest(pattern, names)}"
                )

    def of(self, call: Call) -> Declared:
        if call.name not in self._known:
            self._known[call.name] = self._declared(call)
        return self._known[call.name]

    def _declared(self, call: Call) -> Declared:
        ours = next(
            (self._ours[x.name] for x in call.lineage()[::-1] if x.name in self._ours), None
        )
        keys = dict(self._everywhere)
        for pattern, own in self._declare.items():
            if selects(pattern, call.name) or (ours and selects(pattern, ours.name)):
                keys |= own
        permissions = Permissions.stated(**keys)
        permissions = replace(permissions, working=permissions.working or self._stated.working)
        if ours is None or not isinstance(ours.module, torch.nn.Module):
            return Declared(permissions)
        # A module without a pair does what one of those does that stand in its place.
        is_paired = call.name in self._ours and not call.has_children
        modules = [ours.module] if is_paired and not ours.has_children else ours.module.modules()
        with_weights = next(filter(None, map(arithmetic_of, modules)), None)
        if call.name in self._parts:
            if permissions.operands:
                operands = _with_fused_scale(permissions.operands, ours.module)
                permissions = replace(permissions, operands=operands)
            if with_weights:
                operands = _with_fused_scale(with_weights.operands, ours.module)
                with_weights = replace(with_weights, operands=operands)
        return Declared(permissions, with_weights, _attention_of(ours.module))
