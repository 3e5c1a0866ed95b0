"""Records one run of the reference, and judges each paired tensor as the run comes to it.

The run then goes on with the recorded values, so a case holds only the steps since the last pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from fewbits._diagnosis import Diagnosis, Verdict, diagnose
from fewbits._recording.case import run_recorded
from fewbits._recording.memory import Memory
from fewbits._recording.recorder import LeftPyTorchError
from fewbits._recording.tape import TooLongError, Value, ancestors
from fewbits.torch._check.declarations import Declarations
from fewbits.torch._check.experts import ModelRecorder
from fewbits.torch._check.padding import without_blind_queries
from fewbits.torch._check.pairing import Pair
from fewbits.torch._check.recording import is_same
from fewbits.torch._check.steps import ModelTape
from fewbits.torch._check.watching import (
    OBJECT_DEPTH,
    Arguments,
    Call,
    Side,
    Spot,
    copied_for,
    state_of,
    tensors_of,
    watch,
)

# A caller may go on with more digits than it hands to a child, so it keeps its own value of an
# input. But after this many steps, as in a stream of residuals, the recorded one takes over.
_LONGEST_CHAIN = 16
# These say what the error looks like, and not which step made it.
_UNPLACED_CAUSES = ("unknown", "region", "non-finite")


@dataclass(eq=False)
class Finding:
    spot: Spot
    module: str  # The innermost one that holds the steps, or the fault.
    verdict: Verdict
    error_over_noise: float
    blind_spot: float
    unjudged: int
    diagnosis: Diagnosis | None  # Unless it passed.
    inner_module: str | None = None  # Where in a fused module the cause lies.


def _common_caller(calls: list[Call]) -> Call:
    shared: list[Call] = [
        x for x, *others in zip(*map(Call.lineage, calls), strict=False) if {*others} <= {x}
    ]
    return shared[-1]


def stored_copies(reference: nn.Module, model: Any) -> dict[str, torch.Tensor]:
    """For each tensor of the reference that the model holds rounded, under any name, that copy."""
    narrow: dict[tuple[torch.Size, torch.dtype], dict[bytes, list[torch.Tensor]]] = {}

    def start_of(x: torch.Tensor, dtype: torch.dtype) -> bytes:
        return bytes(x.detach().flatten()[:8].to(dtype).float().cpu().numpy().tobytes())

    for x in state_of(model).values():
        if x.is_floating_point() and x.itemsize == 2:
            narrow.setdefault((x.shape, x.dtype), {}).setdefault(start_of(x, x.dtype), []).append(x)
    found = {}
    for name, x in state_of(reference).items():
        for dtype in (torch.bfloat16, torch.float16) if x.is_floating_point() else ():
            for copy in narrow.get((x.shape, dtype), {}).get(start_of(x, dtype), ()):
                if name not in found and torch.equal(copy, x.detach().to(copy.device, dtype)):
                    found[name] = copy
    return found


class Judge:
    def __init__(
        self,
        pairs: dict[Spot, Pair],
        declarations: Declarations,
        must_see: float,
        advance: Callable[[Spot], None],
    ) -> None:
        self.findings: list[Finding] = []
        self.tape = ModelTape(declarations, Call(""))
        self._memory = Memory(self.tape)
        self._pairs, self._must_see, self._advance = pairs, must_see, advance
        # The last inputs that passed, since siblings often take the same.
        self._passed: tuple[Value, Value] | None = None
        self._lent: dict[Call, list[tuple[torch.Tensor, Value, Value]]] = {}

    def run(
        self, reference: nn.Module, arguments: Arguments, copies: dict[str, torch.Tensor]
    ) -> None:
        def recorded() -> Any:
            args, kwargs = copied_for(reference, arguments, widen=True)
            for path, tensor in tensors_of((args, kwargs), "input", OBJECT_DEPTH).items():
                self._memory.introduce(tensor, path, True)
            for name, tensor in state_of(reference).items():
                self._memory.introduce(tensor, name, True)
                self.tape.weights.add(name)
                if name in copies:
                    value = self.tape.tensor(copies[name], name, True)
                    value.dtype = tensor.dtype
                    self._memory.assume(tensor, value)
            return run_recorded(ModelRecorder(self.tape, self._memory), reference, args, kwargs)

        try:
            watch(reference, recorded, self._observe)
        except LeftPyTorchError:
            raise ValueError(
                f"the reference's module {self.tape.call.name!r} computes outside PyTorch's dense "
                "tensors, so its steps cannot be followed; check it alone with fewbits.check"
            ) from None
        except TooLongError as error:
            raise ValueError(f"{self.tape.call.name or 'the model'}: {error}") from None

    def _observe(self, call: Call, side: Side, tensors: dict[str, torch.Tensor]) -> None:
        self.tape.call = (call.caller or call) if side == "input" else call
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            outputs = {id(x) for x in tensors.values()} if side == "output" else ()
            # After a sort, the model may hand its tokens to the children in another order.
            is_ordered = self.tape.sorters.isdisjoint(call.lineage()[:-1])
            for path, tensor in tensors.items():
                spot = call.spot(side, path)
                if spot in self._pairs and is_ordered:
                    self._checkpoint(call, spot, tensor)
                    self._advance(spot)
            for tensor, own, lent in self._lent.pop(call, ()) if side == "output" else ():
                if id(tensor) not in outputs and self._memory.read(tensor) is lent:
                    self._memory.assume(tensor, own)
        self.tape.call = call if side == "input" else call.caller or call

    def _checkpoint(self, call: Call, spot: Spot, tensor: torch.Tensor) -> None:
        actual = self._pairs[spot].offer.instead_of(tensor)
        value = self._memory.read(tensor)
        if actual is tensor or _holds(value, actual):
            return
        if not value.dtype.is_floating_point:
            self._take_integers(call, spot, tensor, value, actual)
            return
        is_lent = spot.side == "input"
        if self._passed and self._passed[0] is value and _holds(self._passed[1], actual):
            known = self._passed[1]
        else:
            finding = self._judged(call, spot, value, actual)
            self.findings.append(finding)
            known = self.tape.tensor(actual, f"{spot.side} of {spot.module}", value.is_data)
            # The tensor in PyTorch holds other values, so only the replay may be asked.
            known.dtype, known.is_exact = value.dtype, False
            self._passed = value, known
            chain = sum(x.rounds for x in ancestors([value]))
            is_lent = is_lent and finding.verdict != "fault" and chain < _LONGEST_CHAIN
        self._memory.assume(tensor, known)
        if is_lent:
            self._lent.setdefault(call, []).append((tensor, value, known))

    def _take_integers(
        self, call: Call, spot: Spot, tensor: torch.Tensor, value: Value, actual: torch.Tensor
    ) -> None:
        """A router's choices steer the run, so PyTorch's tensor has to hold them itself."""
        actual = actual.to(tensor)
        if value.is_exact and not self._memory.is_hollow(tensor) and torch.equal(tensor, actual):
            for each in ancestors([value]):
                if each.op is not None:
                    self.tape.step_of[each].is_covered = True
            return
        self.findings.append(self._judged(call, spot, value, actual.cpu()))
        if value.op is not None:  # Otherwise it is an input, or the reference's own.
            tensor.data = actual.clone()

    def _judged(self, call: Call, spot: Spot, value: Value, actual: torch.Tensor) -> Finding:
        tape = self.tape
        values = [x for x in ancestors([value]) if x.op is not None]
        work = [x for x in values if tape.step_of[x].is_work]
        emulated = tape.emulation_of(work[-1]) if work else None
        kind = (emulated and emulated.output) or tape.permissions.type_of(actual.dtype)
        dump = actual.view(torch.uint8) if actual.dtype == torch.bool else actual
        last = tape.move("cast", [value], value.shape, output=kind, actual=dump)
        last.name = tape.fresh_name(f"{spot.module or 'the model'} ({spot.side}{_part(spot)})")
        last.keys["source"] = value.keys.get("source", "reference")
        diagnosis = diagnose(tape.case([last]), must_see=self._must_see)
        padding = without_blind_queries(tape, last) if diagnosis.verdict != "rounding" else 0
        if padding:
            diagnosis = diagnose(tape.case([last]), must_see=self._must_see)
        report = diagnosis.to_dict()
        for each in values:
            tape.step_of[each].is_covered |= diagnosis.verdict != "undecided"

        # Masks and tables of positions are made far away, but it is their user that went wrong.
        calls = {x.name: tape.step_of[x].call for x in values if x.is_data}
        holders = [calls[x.name] for x in work if x.is_data] or [tape.call]
        fault, inner = report["first_fault"], None
        if fault and fault["cause"] not in _UNPLACED_CAUSES:
            stages = [each["stage"] for each in (fault, *fault["ties"])]
            if users := [calls[name] for name in _first_users(values, stages) if name in calls]:
                holders = users
                inner = _common_caller(holders)
        # A module answers for its children that have no checkpoint. The model's result is an
        # exception, since it also brings what they have put in a cache.
        answers = spot.side == "output" and call.caller is not None
        holder = _common_caller([*holders, call] if answers and not inner else holders)
        if answers and call in holder.lineage():
            holder = call
        stage = report["stages"][-1]
        return Finding(
            spot,
            holder.name,
            diagnosis.verdict,
            float(stage["rms_over_noise"]),
            float(stage["blind_spot"]["scale_error"]),
            stage["unjudged"] + padding,
            None if diagnosis.verdict == "rounding" else diagnosis,
            inner.name if inner and inner is not holder else None,
        )


def _first_users(values: list[Value], stages: list[str]) -> list[str]:
    """Each of these stages if it works on the model's data, or else those that bring it there."""
    tables: set[Value] = set()
    users = []
    for value in values:
        if value.name in stages or any(x in tables for x in value.inputs):
            if value.is_data:
                users.append(value.name)
            else:
                tables.add(value)
    return users


def _part(spot: Spot) -> str:
    return f" {spot.path}" if spot.path and spot.side == "input" else spot.path


def _holds(value: Value, actual: torch.Tensor) -> bool:
    given = value.given
    if not isinstance(given, torch.Tensor) or given.shape != actual.shape:
        return False
    return is_same(given, actual) or (
        given.itemsize > actual.itemsize > 1 and torch.equal(given, actual.to(given.dtype))
    )
