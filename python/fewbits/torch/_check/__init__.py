"""Finding the first wrong module of a whole model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from fewbits._diagnosis import MUST_SEE
from fewbits._types import NumberType
from fewbits.torch._check.codes import Codes
from fewbits.torch._check.declarations import Declarations
from fewbits.torch._check.drift import drifts
from fewbits.torch._check.judging import Judge
from fewbits.torch._check.norms import probe_norms
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.progress import progress
from fewbits.torch._check.recording import record, refuse_dropout
from fewbits.torch._check.result import ModelDiagnosis
from fewbits.torch._check.sketches import survey
from fewbits.torch._check.steps import ModelTape
from fewbits.torch._check.summary import rounded_tables, summarised
from fewbits.torch._check.weights import Matrices, stored_copies

__all__ = ["ModelDiagnosis", "check"]


def check(
    model: Any,
    reference_model: nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    names: Mapping[str, str] | None = None,
    declare: Mapping[str, Mapping[str, Any]] | None = None,
    working: "NumberType | None" = None,
    operands: "NumberType | Sequence[NumberType] | None" = None,
    accumulate: str = "fp32",
    must_see: float = MUST_SEE,
) -> ModelDiagnosis:
    """Tell whether `model` is `reference_model` but for rounding, and if not, in which module.

    Both are called with `inputs` and `kwargs`, and neither is changed. Each module is judged from
    its own recorded inputs, and so is the code between its children. `model` may also be a plain
    function, or the outputs that another engine recorded: a mapping, a file or a folder.

    `names` maps the model's module names to the reference's, as {"blocks.*.attn":
    "layers.*.self_attn"}; the rest are paired by their values. `working`, `operands`, `accumulate`
    and `must_see` are those of `fewbits.check`, and `declare` gives the first three by pattern, as
    {"*.mlp": {"operands": "e4m3fn@auto"}}. A model under `emulate` needs no declaration.
    """
    if not isinstance(reference_model, nn.Module):
        raise TypeError(
            f"reference_model must be a torch.nn.Module, not a {type(reference_model).__name__}; "
            "fewbits.check takes a function"
        )
    if not must_see > 0:
        raise ValueError(f"must_see is a relative error above 0, such as 0.1, not {must_see}")
    reference = getattr(reference_model, "_orig_mod", reference_model)
    refuse_dropout(reference, "the reference")
    everywhere = {"working": working, "operands": operands, "accumulate": accumulate}
    declarations = Declarations(everywhere, declare or {})
    arguments = inputs, dict(kwargs or {})
    run = partial(survey, reference, arguments)
    with progress() as bar:
        bar.show(0, "running the model")
        recording = record(model, arguments)
        bar.show(0, "pairing its modules")
        matrices = Matrices(model)
        pairing = Pairing(recording, matrices, run, names or {})
        declarations.fit(recording, pairing)
        shares = {spot: i / len(pairing.pairs) for i, spot in enumerate(pairing.local_distances())}
        tape = ModelTape(declarations, matrices, Codes(recording, pairing))
        judge = Judge(pairing.pairs, tape, must_see, lambda x: bar.show(shares.get(x, 1), x.module))
        copies = stored_copies(reference, model)
        judge.run(reference, arguments, copies)
        figures = drifts(judge.findings, pairing, run)
        probes = probe_norms(judge, recording, pairing)
    notes = rounded_tables(reference, copies, judge.tape)
    return summarised(recording, pairing, judge, probes, figures, notes, must_see)
