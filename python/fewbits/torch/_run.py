"""What the layers of one emulation share while it runs."""

import dataclasses
import threading
import weakref
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._history import History
from fewbits.torch._recipe import Training
from fewbits.torch._report import Losses

ENDED = (
    "this backward pass recomputes a checkpointed function whose emulation has ended, which would "
    "give wrong gradients; call backward inside the with block, or before undo"
)
BEGAN_LATER = (
    "this backward pass recomputes a checkpointed function under an emulation that began after its "
    "forward pass, which would give wrong gradients"
)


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
            self.add_eagerly(int(count), is_emulated)

    def add_eagerly(self, count: int, is_emulated: bool) -> None:
        self._emulated += count * is_emulated
        self._all += count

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
    # Autograd numbers the nodes of each thread in the order in which it makes them.
    first_node: int = dataclasses.field(default_factory=torch.autograd._get_sequence_nr)
    thread: int = dataclasses.field(default_factory=threading.get_ident)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of an emulated model is emulated too."""
        vars(self).update(
            state, first_node=torch.autograd._get_sequence_nr(), thread=threading.get_ident()
        )
        live_runs.add(self)

    def refuse_earlier_checkpoint(self) -> None:
        """Raises within the backward of a Function that ran before this, and now recomputes."""
        node = torch._C._current_autograd_node()
        if node is None and threading.get_ident() != self.thread:
            self.first_node = 0  # That thread's numbers say nothing of what came first.
        if (
            isinstance(node, BackwardCFunction)
            and torch.is_grad_enabled()
            and checkpointing.replayed is None
            and node._sequence_nr() < self.first_node
        ):
            raise RuntimeError(BEGAN_LATER)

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
