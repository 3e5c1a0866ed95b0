"""What `emulate` notes on each module of a model."""

import dataclasses
from typing import Any

import torch

from fewbits.torch._arithmetic import Arithmetic
from fewbits.torch._run import Run

ATTRIBUTE = "_fewbits_layer"


@dataclasses.dataclass(eq=False)
class Layer:
    name: str
    # Of the forward products. None where `skip` covers the module.
    arithmetic: Arithmetic | None
    # Those of its own parameters and buffers that `skip` covers.
    skipped: tuple[str, ...]
    run: Run
    was_multiplied: bool = False
    # Its weights' names in the run's history.
    history_keys: set[str] = dataclasses.field(default_factory=set)
    # What `Weights` last noted of each weight, by its name. Making it at each call would be slow.
    entries: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model has other weights."""
        return vars(self) | {"entries": {}}

    def describe(self) -> str:
        return f"the module {self.name!r}" if self.name else "the model's own code"


def layer_of(module: torch.nn.Module) -> Layer | None:
    return getattr(module, ATTRIBUTE, None)
