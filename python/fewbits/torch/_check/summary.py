"""From the findings at each checkpoint to the result for the model."""

from collections import defaultdict

import torch
from torch import nn

from fewbits._diagnosis import Diagnosis, Fault, Verdict
from fewbits.torch._check.judging import Finding, Judge
from fewbits.torch._check.norms import Probes
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.result import Checkpoint, ModelDiagnosis, Paired
from fewbits.torch._check.steps import ModelTape, Step
from fewbits.torch._check.watching import Spot
from fewbits.torch._check.wording import some_of


def rounded_tables(
    reference: nn.Module, copies: dict[str, torch.Tensor], tape: ModelTape
) -> list[str]:
    """A note on the frequencies that `model.to(dtype)` has rounded along with the weights."""
    names = [
        name
        for name, x in reference.named_buffers()
        if name in tape.frequencies and name in copies and not torch.equal(copies[name].to(x), x)
    ]
    note = (
        f"the model stores {some_of(names)} in 16 bits; that counts as rounding, but the error of "
        "the angles grows with the position, so keep such frequencies in float32"
    )
    return [note] if names else []


def _notes(judge: Judge, probes: Probes) -> list[str]:
    probed = [x.module for x in judge.findings if x.is_probed]
    texts = {
        "these inputs hide the epsilon of {}, which shows on smaller values": probed,
        "the weights of {} are the model's own, which are as near to the reference's as their "
        "declared type allows": list(judge.tape.codes.taken),
        "the model's {} cannot run alone, so its weights have to follow the declared type's own "
        "rule": list(judge.tape.codes.unread),
        "the epsilon of {} follows the type, in the reference too": probes.following_type,
    }
    return [text.format(some_of(names)) for text, names in texts.items() if names]


def _unchecked(steps: list[Step]) -> list[str]:
    work: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        # What a parent makes of positions alone, such as masks, is judged with its users.
        if step.is_work and (step.is_data or not step.call.has_children):
            work[step.call.name].append(step)
    return [
        name
        for name, own in work.items()
        if not all(x.is_covered for x in own if x.multiply_adds)
        or not any(x.is_covered for x in own)
    ]


def _coverage(steps: list[Step], unchecked: list[str]) -> float:
    if total := sum(x.multiply_adds for x in steps):
        return sum(x.multiply_adds for x in steps if x.is_covered) / total
    # A model without products is measured by its modules.
    modules = {x.call.name for x in steps if x.is_work and x.is_data}
    return len(modules.difference(unchecked)) / len(modules) if modules else 1.0


def _is_lost(recording: Recording, pairing: Pairing, unchecked: set[str]) -> bool:
    """Whether a tensor that matches nothing may be wrong beyond recognition: it is the model's
    result, or a dump with the size of an output that nothing covers."""
    if not recording.is_dumped:
        return any(spot.module == "" for spot in pairing.unpaired())
    sizes = {x.size for spot, x in pairing.free.computed.items() if spot.module in unchecked}
    return any(recording.tensors[spot].numel() in sizes for spot in pairing.unpaired())


def _name(spot: Spot, form: str = "") -> str:
    name = spot.module + spot.path if spot.side == "output" else f"input of {spot.module}"
    return (name if spot.module else f"the result{name}") + (form and f" ({form})")


def _pairs(pairing: Pairing) -> list[Paired]:
    found = []
    for spot in pairing.local_distances():
        pair = pairing.pairs[spot]
        ours = pair.offer.spot
        if ours.module != spot.module and (pair.basis != "name" or spot.side == "output"):
            found.append(Paired(_name(ours, pair.offer.form), _name(spot), pair.basis))
    return found


def _fault(finding: Finding, diagnosis: Diagnosis) -> Fault:
    assert diagnosis.first_fault is not None
    _, cause, detail = diagnosis.first_fault
    inner = f" (in {finding.inner_module})" if finding.inner_module else ""
    return Fault(finding.module, cause, detail + inner)


def summarised(
    recording: Recording,
    pairing: Pairing,
    judge: Judge,
    probes: Probes,
    drifts: list[tuple[float, float]],
    notes: list[str],
    must_see: float,
) -> ModelDiagnosis:
    faults: dict[str, Fault] = {}
    details: dict[str, Diagnosis] = {}
    for finding in sorted(judge.findings, key=lambda x: x.step):
        if finding.diagnosis is not None and finding.module not in faults:
            details[finding.module] = finding.diagnosis
            if finding.verdict == "fault":
                faults[finding.module] = _fault(finding, finding.diagnosis)
    unchecked, unpaired = _unchecked(judge.tape.steps), pairing.unpaired()
    coverage = _coverage(judge.tape.steps, unchecked)
    is_lost = _is_lost(recording, pairing, set(unchecked))
    verdict: Verdict = "fault" if faults else "undecided" if is_lost or not coverage else "rounding"
    checkpoints = [
        Checkpoint(
            x.module, _name(x.spot), x.verdict, x.error_over_noise, x.blind_spot, x.unjudged, *drift
        )
        for x, drift in zip(judge.findings, drifts, strict=True)
    ]
    return ModelDiagnosis(
        verdict,
        list(faults.values()),
        coverage,
        unchecked,
        [x for x in probes.unprobed if x not in unchecked],
        checkpoints,
        _pairs(pairing),
        list(dict.fromkeys(map(_name, unpaired))),
        details,
        _notes(judge, probes) + notes,
        must_see,
    )
