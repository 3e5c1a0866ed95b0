"""Records a mixture of experts as plain products, once its router's choices are known."""

import itertools
from typing import Any

import torch

from fewbits._recording.operation import Operation
from fewbits._recording.recorder import Recorder
from fewbits.torch._check.steps import ModelTape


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
