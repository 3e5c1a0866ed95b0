"""What the layers of one emulation share while it runs."""

import dataclasses
import threading
import weakref
from typing import Any

import torch

from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._history import History
from fewbits.torch._recipe import Training
from fewbits.torch._report import Losses


class Tally:
    """The multiply-adds of one emulation so far."""

    def __init__(self) -> None:
        self._emulated = self._all = 0
        # Compiled code counts here, since it would be compiled again for each new Python number.
        with torch.inference_mode(False):
            self._compiled = torch.zeros(2, dtype=torch.float64, device="cpu")

    def add(self, count: Any, is_emulated: bool) -> None:
        if torch.compiler.is_compiling():
            self._compiled[0 if is_emulated else 1].add_(count)
        else:
            self._emulated += int(count) * is_emulated
            self._all += int(count)

    def emulated(self) -> int:
        return self._emulated + int(self._compiled.tolist()[0])

    def share(self) -> float:
        return float(self.emulated() / max(self._all + sum(self._compiled.tolist()), 1))


@dataclasses.dataclass(eq=False)
class Run:
    # For products with a weight. None where their gradients pass straight through.
    training: Training | None
    # For products of two activations. None is PyTorch's way.
    attention: Training | Arithmetic | None
    tally: Tally = dataclasses.field(default_factory=Tally)
    # By layer, product, operand and type.
    losses: dict[tuple[str, str, str, str], Losses] = dataclasses.field(default_factory=dict)
    history: History = dataclasses.field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of an emulated model is emulated too."""
        vars(self).update(state)
        live_runs.add(self)

    @property
    def has_recipe(self) -> bool:
        return self.training is not None or isinstance(self.attention, Training)


# Those that have begun and not been undone.
live_runs: "weakref.WeakSet[Run]" = weakref.WeakSet()


class _Checkpointing(threading.local):
    def __init__(self) -> None:
        # While a backward pass recomputes: each run's history as the forward pass found it.
        self.replayed: dict[Run, History] | None = None
        # Reentrant checkpointing hides that a forward pass is one of training.
        self.hides_gradients = False


checkpointing = _Checkpointing()
