"""The arithmetic that each module of the reference is permitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from fewbits._recording import Permissions
from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._check.namesakes import nearest
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.watching import Call
from fewbits.torch._layer import layer_of
from fewbits.torch._linear import arithmetic_of
from fewbits.torch._patterns import selects


@dataclass(frozen=True)
class Declared:
    permissions: Permissions
    # What `emulate` does in products with a weight, and in those of two activations.
    with_weights: Arithmetic | None = None
    attention: Arithmetic | None = None

    @property
    def weight_type(self) -> str | None:
        operands = self.with_weights.operands if self.with_weights else self.permissions.operands
        return operands[1] if operands else None

    @cached_property
    def takes_plain_weights(self) -> bool:
        """A device's accumulator has no product of FP8 values and 16-bit ones."""
        given = self.with_weights or self.permissions
        operands = (given.operands or ["fp32"])[0], self.permissions.working or "fp32"
        try:
            Arithmetic(operands, given.accumulate, None).checked()
        except ValueError:
            return False
        return True


def _attention_of(module: torch.nn.Module) -> Arithmetic | None:
    layer = layer_of(module)
    if layer is None or layer.arithmetic is None or layer.run.attention is None:
        return None
    attention = layer.run.attention
    return attention if isinstance(attention, Arithmetic) else attention.products["forward"]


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
        self._known: dict[str, Declared] = {}

    def fit(self, recording: Recording, pairing: Pairing) -> None:
        """Takes in what follows from the model's types and from its pairs."""
        self._stated = self._stated.given(recording.tensors.values(), [])
        for spot, pair in pairing.pairs.items():
            if spot.side == "output":
                self._ours[spot.module] = recording.calls[pair.offer.spot[:2]]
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
        return Declared(permissions, with_weights, _attention_of(ours.module))
