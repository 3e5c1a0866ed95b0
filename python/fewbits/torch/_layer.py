"""What `emulate` notes on each module of a model."""

import dataclasses
from typing import Any

import torch

from fewbits.torch._arithmetic import Arithmetic

ATTRIBUTE = "_fewbits_layer"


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

    def share(self) -> float:
        emulated, others = self._compiled.tolist()
        return float((self._emulated + emulated) / max(self._all + emulated + others, 1))


@dataclasses.dataclass(eq=False)
class Layer:
    name: str
    # None where `skip` covers the module.
    arithmetic: Arithmetic | None
    # Those of its own parameters and buffers that `skip` covers.
    skipped: tuple[str, ...]
    tally: Tally
    was_multiplied: bool = False

    def describe(self) -> str:
        return f"the module {self.name!r}" if self.name else "the model's own code"


def layer_of(module: torch.nn.Module) -> Layer | None:
    return getattr(module, ATTRIBUTE, None)
