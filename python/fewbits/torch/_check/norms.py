"""Runs each norm again on small values, where a wrong epsilon shows.

A deep layer's values may be so large that no epsilon changes a bit of the result.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

import fewbits as fb
from fewbits._diagnosis import Diagnosis
from fewbits.torch._check.judging import Judge
from fewbits.torch._check.pairing import Pairing
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, distance
from fewbits.torch._check.watching import REFUSALS, Arguments, Call, tensors_of, undisturbed

# Root mean squares, from one that hides every epsilon to one that float16 still holds well.
_SIZES = [4.0**power for power in range(2, -6, -1)]
# Norms that are farther apart than this on large values differ in more than their epsilon.
_SAME_NORM = 0.02
# Rounding moves small values about as far as large ones.
_TELLING = 3


class _Norms:
    """A norm of the reference and the model's, with random values for both."""

    def __init__(self, theirs: Call, ours: Call) -> None:
        self._theirs, self._ours = theirs, ours
        self._dtype, shape = ours.slots()[0].dtype, theirs.slots()[0].shape
        generator = torch.Generator().manual_seed(0)

        def spread(shape: Any) -> torch.Tensor:
            """Epsilon would be a plain factor on rows that are all alike."""
            return 4 ** (torch.rand(shape, generator=generator) - 0.5)

        self._values = torch.randn(shape, generator=generator) * spread((*shape[:-1], 1))
        self._gate = torch.randn(shape, generator=generator).to(self._dtype)
        buffers = [dict(x.module.named_buffers(recurse=False)) for x in (theirs, ours)]
        self._variances = None  # Batch norm divides by these, and not by its input's.
        if all({"running_mean", "running_var"} <= x.keys() for x in buffers):
            self._variances = spread(buffers[0]["running_var"].shape).to(buffers[1]["running_var"])

    @contextlib.contextmanager
    def _call(self, call: Call, size: float) -> Iterator[Arguments]:
        # A second tensor is a gate if both take it, and otherwise a residual that is added first.
        is_gated = len(self._theirs.slots()) > 1
        second = self._gate if is_gated else torch.zeros_like(self._gate)
        module = call.module
        with undisturbed(module):
            if self._variances is not None:
                module.running_var = (self._variances * size**2).to(module.running_var)
                module.running_mean = torch.zeros_like(module.running_mean)
            tensors = (self._values * size).to(self._dtype), second
            yield call.arguments_with(x.reshape(call.slots()[0].shape) for x in tensors)

    def _output(self, call: Call, size: float) -> torch.Tensor:
        with self._call(call, size) as (args, kwargs):
            return next(iter(tensors_of(call.module(*args, **kwargs)).values()))

    def apart(self, size: float) -> float:
        return distance(*(Sketch.of(self._output(x, size)) for x in (self._theirs, self._ours)))

    def diagnosis(self, size: float, working: str | None) -> Diagnosis:
        actual = self._output(self._ours, size).reshape(self._values.shape)
        with self._call(self._theirs, size) as (args, kwargs):
            return fb.check(actual, self._theirs.module, *args, kwargs=kwargs, working=working)


def _are_alike(theirs: Call, ours: Call) -> bool:
    """Whether both take one or two tensors of floats, all of one size."""
    counts, slots = [len(x.slots()) for x in (theirs, ours)], theirs.slots() + ours.slots()
    return (
        1 <= counts[0] <= counts[1] <= 2
        and len({x.shape.numel() for x in slots}) == 1
        and all(x.dtype.is_floating_point and x.dtype.itemsize > 1 for x in slots)
    )


def _wrong_epsilon(norms: _Norms, working: str | None) -> Diagnosis | None:
    rounding = norms.apart(_SIZES[0])
    if rounding > _SAME_NORM or norms.apart(_SIZES[-1]) <= _TELLING * rounding:
        return None
    # Below the larger epsilon both differ by a factor, whatever the smaller one is.
    apart = [norms.apart(size) for size in _SIZES]
    size = next(x for x, far in zip(_SIZES, apart, strict=True) if far >= max(apart) / 2)
    diagnosis = norms.diagnosis(size, working)
    fault = diagnosis.first_fault
    return diagnosis if fault and fault.cause == "constant" and "epsilon" in fault.detail else None


def probe_norms(judge: Judge, recording: Recording, pairing: Pairing) -> None:
    """Turns the findings of those norms into faults that passed with a wrong epsilon."""
    tried = set()
    for finding in judge.findings:
        theirs = judge.tape.norms.get(finding.spot[:2])
        if theirs is None or finding.spot.side != "output" or finding.verdict == "fault":
            continue
        ours = recording.calls[pairing.pairs[finding.spot].offer.spot[:2]]
        if theirs.name in tried or theirs.has_children or not _are_alike(theirs, ours):
            continue
        tried.add(theirs.name)
        working = judge.tape.declarations.of(theirs).permissions.working
        with contextlib.suppress(*REFUSALS):
            if (diagnosis := _wrong_epsilon(_Norms(theirs, ours), working)) is not None:
                finding.module, finding.verdict, finding.diagnosis = theirs.name, "fault", diagnosis
                finding.is_probed = True
