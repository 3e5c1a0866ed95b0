"""Queries that may see no key, as in left padding. Healthy kinds of attention disagree on them."""

import torch

from fewbits import _core
from fewbits._recording.tape import Tape, Value, ancestors

# Masks add -10000 or less to a score, which is itself far smaller.
_MASKED_SCORE = -9000


def without_blind_queries(tape: Tape, last: Value) -> int:
    """Gives a checkpoint the replay's values wherever such a query has a part, and counts those."""
    blind = {
        x.name: tape.replay(x.inputs[0]).amax(x.keys["axis"], keepdim=True) < _MASKED_SCORE
        for x in ancestors([last])
        if x.op == "softmax"
    }
    if not any(rows.any() for rows in blind.values()):
        return 0
    case = tape.case([last])
    # What depends on them shows when their weights are changed.
    tensors, stages = dict(case["tensors"]), []
    for stage in case["stage"]:
        name = stage["name"]
        if name in blind:
            weights, change = tape.fresh_name("weights"), tape.fresh_name("change")
            tensors[change] = blind[name].float()
            stages.append(stage | {"name": weights})
            stage = {"name": name, "op": "add", "inputs": [weights, change], "output": "fp64"}
        stages.append(stage)
    plain, changed = (
        torch.from_numpy(_core._replay(x)) for x in (case, {"tensors": tensors, "stage": stages})
    )
    is_free, actual = (plain != changed) & ~plain.isnan(), last.keys["actual"]
    last.keys["actual"] = torch.where(is_free, plain.to(actual.dtype), actual)
    return int(is_free.sum())
