"""Padding, on which healthy models disagree: queries that may see no key, and an encoder's rows."""

from collections.abc import Mapping

import torch

from fewbits import _core
from fewbits._recording.tape import Tape, Value, ancestors
from fewbits.torch._check.watching import Call

# Masks add -10000 or less to a score, which is itself far smaller.
_MASKED_SCORE = -9000


def padded_rows(call: Call, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Those of the output that the fast path of PyTorch's encoder fills with zeros."""
    mask = inputs.get("src_key_padding_mask")
    if mask is None or not isinstance(call.module, torch.nn.TransformerEncoder):
        return None
    is_batch_first = getattr(
        getattr(call.module.layers[0], "self_attn", None), "batch_first", False
    )
    return mask.cpu().bool()[..., None] if is_batch_first else None


def without_padding(tape: Tape, last: Value, padded: Mapping[Value, torch.Tensor]) -> int:
    """Gives a checkpoint the replay's values wherever padding has a part, and counts those."""
    blind = {
        x.name: tape.replay(x.inputs[0]).amax(x.keys["axis"], keepdim=True) < _MASKED_SCORE
        for x in ancestors([last])
        if x.op == "softmax"
    }
    blind |= {x.name: padded[x] for x in ancestors([last]) if x in padded}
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
