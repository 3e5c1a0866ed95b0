"""Records as plain products: experts, once the router has chosen, and layers under `emulate`."""

import itertools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fewbits._recording.operation import Operation
from fewbits._recording.recorder import Recorder
from fewbits.torch._check.steps import ModelTape
from fewbits.torch._products import convolution, recurrent
from fewbits.torch._products.site import Site

_MADE_OF_PRODUCTS = convolution.PRODUCTS | recurrent.PRODUCTS


def _multiply(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if bias is None:
        return x @ weight
    return (torch.baddbmm if weight.dim() == 3 else torch.addmm)(bias, x, weight)


class AsEmulated(TorchFunctionMode):
    """Takes layers apart as `emulate` does, since its scales follow its own patches and steps."""

    def __init__(self, tape: ModelTape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        product = _MADE_OF_PRODUCTS.get(getattr(func, "__name__", ""))
        if product is None or not self._tape.declarations.of(self._tape.call).with_weights:
            return func(*args, **(kwargs or {}))
        return product(*args, **(kwargs or {})).emulate(Site(_multiply, lambda _: False))


class ModelRecorder(Recorder):
    tape: ModelTape

    def _suits_rules(self, operation: Operation, tensors: list[torch.Tensor], args: Any) -> bool:
        # Tokens are sorted by expert and put back, so any order of equal ones will do. As a step,
        # the sort would leave all that follows to ties.
        is_routing = operation.name == "sort" and not tensors[0].is_floating_point()
        if is_routing and self.memory.read(tensors[0]).is_exact:
            self.tape.sorters.add(self.tape.call)
            return False
        return super()._suits_rules(operation, tensors, args)

    def _record(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        is_plain = operation.name == "_grouped_mm" and len(args) == 3 and not kwargs
        if is_plain and (args[0].dim(), args[1].dim()) == (2, 3):
            rows, weights, offsets = args
            ends = [0, *self.values_of(offsets).tolist()]
            if ends[-1] == len(rows):
                runs = enumerate(itertools.pairwise(ends))
                with self:
                    return torch.cat(
                        [torch.mm(rows[a:b], weights[i]) for i, (a, b) in runs if a < b]
                    )
        return super()._record(operation, args, kwargs)
