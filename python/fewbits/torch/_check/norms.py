"""Runs each norm again on small values, where a wrong epsilon shows.

A deep layer's values may be so large that no epsilon changes a bit of the result.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

import fewbits as fb
from fewbits._diagnosis import Diagnosis
from fewbits.torch._check.judging import Finding, Judge
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording, is_same
from fewbits.torch._check.sketches import Sketch, distance
from fewbits.torch._check.watching import Call, Spot, alone, output_of, state_of

# Root mean squares, from one that hides every epsilon to one that float16 still holds well.
_SIZES = [4.0**power for power in range(2, -6, -1)]
# Norms that are farther apart than this on large values differ in more than their epsilon.
_SAME_NORM = 0.02
# Rounding moves small values about as far as large ones.
_TELLING = 3
# A port that scales a norm's input by more than this has to scale its epsilon too.
_SAME_SCALE = 1.25


@dataclass
class Probes:
    """Names of the reference's norms."""

    unprobed: list[str] = field(default_factory=list)
    following_type: list[str] = field(default_factory=list)  # Their epsilon does.


def _has_fixed_statistics(call: Call) -> bool:
    """Batch norm divides by its running variance, and not by its input's."""
    return {"running_mean", "running_var"} <= state_of(call.module).keys() and not (
        call.module.training
    )


def _output_in(dtype: torch.dtype, call: Call, path: str, inputs: Any) -> torch.Tensor:
    """As after `module.to(dtype)`."""
    state = {key: x.to(dtype) for key, x in state_of(call.module).items() if x.is_floating_point()}
    return output_of(call, path, inputs, dtype=dtype, state=state)


class _Norms:
    """A norm of the reference and the model's, with random values for both."""

    def __init__(self, theirs: Call, ours: Call, paths: tuple[str, str]) -> None:
        self.theirs, self.ours = theirs, ours
        self._paths = dict(zip((theirs, ours), paths, strict=True))
        self._dtype, shape = ours.slots()[0].dtype, theirs.slots()[0].shape
        generator = torch.Generator().manual_seed(0)

        def spread(shape: Any) -> torch.Tensor:
            """Epsilon would be a plain factor on rows that are all alike."""
            return 4 ** (torch.rand(shape, generator=generator) - 0.5)

        self._values = torch.randn(shape, generator=generator) * spread((*shape[:-1], 1))
        self._gate = torch.randn(shape, generator=generator).to(self._dtype)
        self._variances = None
        if _has_fixed_statistics(theirs):
            self._variances = spread(theirs.module.running_var.shape).to(ours.module.running_var)

    @contextlib.contextmanager
    def _inputs(self, call: Call, size: float) -> Iterator[list[torch.Tensor]]:
        # A second tensor is a gate if both take it, and otherwise a residual that is added first.
        is_gated = len(self.theirs.slots()) > 1
        second = self._gate * min(abs(size), 1) if is_gated else torch.zeros_like(self._gate)
        module = call.module
        with alone(module):
            if self._variances is not None:
                module.running_var = (self._variances * size**2).to(module.running_var)
                module.running_mean = torch.zeros_like(module.running_mean)
            tensors = (self._values * size).to(self._dtype), second
            yield [x.reshape(call.slots()[0].shape) for x in tensors]

    def output(self, call: Call, size: float) -> torch.Tensor:
        with self._inputs(call, size) as inputs:
            return output_of(call, self._paths[call], inputs)

    def apart(self, size: float) -> float:
        return distance(*(Sketch.of(self.output(x, size)) for x in (self.theirs, self.ours)))

    def agree_in_type_of(self, call: Call, size: float) -> bool | None:
        """Whether the other norm, run in this one's type, comes near it. None if it cannot run."""
        other = self.ours if call is self.theirs else self.theirs
        try:
            with self._inputs(other, size) as inputs:
                moved = _output_in(call.slots()[0].dtype, other, self._paths[other], inputs)
        except Exception:
            return None
        left = distance(Sketch.of(moved), Sketch.of(self.output(call, size)))
        return _TELLING * left < self.apart(size)

    def may_be_folded(self, size: float) -> bool:
        """Whether the model has less epsilon beside fixed variances, which may hold the rest."""
        if self._variances is None:
            return False
        theirs, ours = (
            float((self.output(x, size).float() - self.output(x, -size)).abs().mean())
            for x in (self.theirs, self.ours)
        )
        return ours > theirs

    def diagnosis(self, size: float, working: str | None) -> Diagnosis:
        actual = self.output(self.ours, size).reshape(self._values.shape)
        call, path = self.theirs, self._paths[self.theirs]
        with self._inputs(call, size) as inputs:
            if path:  # One of several results.
                given = inputs[: len(call.slots())]
                return fb.check(
                    actual, lambda *x: output_of(call, path, x), *given, working=working
                )
            args, kwargs = call.arguments_with(inputs)
            return fb.check(actual, call.module, *args, kwargs=kwargs, working=working)


def _is_about_epsilon(diagnosis: Diagnosis | None) -> bool:
    fault = diagnosis.first_fault if diagnosis is not None else None
    return fault is not None and (
        (fault.cause == "constant" and "epsilon" in fault.detail)
        or (fault.cause == "missing-step" and fault.detail.startswith("the addition"))
    )


class _Prober:
    def __init__(self, judge: Judge, recording: Recording, pairing: Pairing) -> None:
        self._judge, self._recording, self._pairing = judge, recording, pairing
        self._inputs: dict[tuple[str, int], list[torch.Tensor]] = {}
        for spot, tensor in recording.tensors.items():
            if spot.side == "input":
                self._inputs.setdefault(spot[:2], []).append(tensor)
        self._their_inputs: dict[tuple[str, int], Sketch] = {}
        self._makers: dict[int, Spot] = {}  # Where the reference first shows each tensor.
        for spot, sketch in pairing.forced.passed_on.items():
            self._makers.setdefault(pairing.forced.computed[spot].key, spot)
            if spot.side == "input":
                self._their_inputs.setdefault(spot[:2], sketch)

    def _are_alike(self, theirs: Call, ours: Call) -> bool:
        """Whether both take one or two tensors of floats, all of one size, at the same scale."""
        counts, slots = [len(x.slots()) for x in (theirs, ours)], theirs.slots() + ours.slots()
        if not (
            1 <= counts[0] <= counts[1] <= 2
            and len({x.shape.numel() for x in slots}) == 1
            and all(x.dtype.is_floating_point and x.dtype.itemsize > 1 for x in slots)
        ):
            return False
        if _has_fixed_statistics(theirs):
            pairs = [
                (getattr(theirs.module, x), getattr(ours.module, x))
                for x in ("running_mean", "running_var")
            ]
            return all(torch.equal(a.to(b), b) for a, b in pairs)
        first, *rest = (x.flatten() for x in self._inputs[ours.name, ours.number])
        given = Sketch.of(first + rest[0] if counts[0] < counts[1] else first)
        sketches = given, self._their_inputs[theirs.name, theirs.number]
        sizes = [float(x.values.abs().quantile(0.75)) for x in sketches]
        return max(sizes) <= _SAME_SCALE * min(sizes)

    def their_source(self, finding: Finding) -> Spot:
        """The output that is judged here, even if the pair was made where it is handed on."""
        sketch = self._pairing.forced.computed.get(finding.spot)
        if sketch is None or (
            finding.spot.side == "output" and finding.spot[:2] in self._judge.tape.norms
        ):
            return finding.spot
        return self._makers[sketch.key]

    def _source(self, finding: Finding) -> Spot:
        """The same in the model."""
        spot = self._pairing.pairs[finding.spot].offer.spot
        tensors = self._recording.tensors
        first = next(x for x, y in tensors.items() if y is tensors[spot])
        return spot if spot.side == "output" else first

    def follows_type(self, finding: Finding, theirs: Call) -> bool:
        """Whether the reference's norm gives the recorded result in the model's type."""
        spot = self._source(finding)
        inputs = self._inputs[spot[:2]]
        with alone(theirs.module):
            found = _output_in(inputs[0].dtype, theirs, self.their_source(finding).path, inputs)
        return is_same(found.cpu(), self._recording.tensors[spot])

    def probe(self, finding: Finding, theirs: Call, probes: Probes) -> bool:
        """Makes a fault of the finding if the epsilon is wrong. False if that cannot be told."""
        spot = self._source(finding)
        ours = self._recording.calls[spot[:2]]
        if theirs.has_children or spot.side != "output" or not self._are_alike(theirs, ours):
            return False
        norms = _Norms(theirs, ours, (self.their_source(finding).path, spot.path))
        rounding = norms.apart(_SIZES[0])
        if rounding > _SAME_NORM:
            return False
        if norms.apart(_SIZES[-1]) <= _TELLING * rounding:
            return True
        # Below the larger epsilon both differ by a factor, whatever the smaller one is.
        apart = [norms.apart(size) for size in _SIZES]
        size = next(x for x, far in zip(_SIZES, apart, strict=True) if far >= max(apart) / 2)
        if norms.may_be_folded(size):
            return True
        working = self._judge.tape.declarations.of(theirs).permissions.working
        diagnosis = norms.diagnosis(size, working)
        if diagnosis.verdict != "fault":
            return diagnosis.verdict == "rounding"
        if norms.agree_in_type_of(ours, size):
            probes.following_type.append(theirs.name)
            return True
        # The squares of these values may underflow in the model's type, unlike the real ones.
        is_underflow = norms.agree_in_type_of(theirs, size)
        if is_underflow is None and not _is_about_epsilon(diagnosis):
            return False
        if not is_underflow:
            finding.module, finding.verdict, finding.diagnosis = theirs.name, "fault", diagnosis
            finding.is_probed = True
        return True


def probe_norms(judge: Judge, recording: Recording, pairing: Pairing) -> Probes:
    """Turns the findings of those norms into faults that passed with a wrong epsilon."""
    prober, probes = _Prober(judge, recording, pairing), Probes()
    outcomes: dict[tuple[str, str], bool] = {}  # By the norm and the path of its output.
    for finding in judge.findings:
        source = prober.their_source(finding)
        theirs = judge.tape.norms.get(source[:2])
        if theirs is None or source.side != "output":
            continue
        # A module may raise anything when it runs without its surroundings.
        with contextlib.suppress(Exception):
            if _is_about_epsilon(finding.diagnosis) and prober.follows_type(finding, theirs):
                finding.verdict, finding.diagnosis = "rounding", None
                probes.following_type.append(theirs.name)
            key = theirs.name, source.path
            if finding.verdict != "fault" and key not in outcomes:
                outcomes[key] = False
                outcomes[key] = prober.probe(finding, theirs, probes)
    settled = {name for name, _ in outcomes} - {x for (x, _), told in outcomes.items() if not told}
    settled |= {x.module for x in judge.findings if x.verdict == "fault"}
    # No input hides the epsilon beside fixed statistics more than another does.
    names = (x.name for x in judge.tape.norms.values() if not _has_fixed_statistics(x))
    probes.unprobed = [x for x in dict.fromkeys(names) if x not in settled]
    probes.following_type = list(dict.fromkeys(probes.following_type))
    return probes
