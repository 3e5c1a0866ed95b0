"""Records one run of the reference, and judges each paired tensor as the run comes to it.

The run then goes on with the recorded values, so a case holds only the steps since the last pairs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from fewbits._diagnosis import Diagnosis, Verdict, diagnose
from fewbits._recording import diagnosed
from fewbits._recording.case import run_recorded
from fewbits._recording.memory import Memory
from fewbits._recording.recorder import LeftPyTorchError
from fewbits._recording.tape import TooLongError, Value, ancestors
from fewbits.torch._check.padding import padded_rows, without_padding
from fewbits.torch._check.pairing import Pair
from fewbits.torch._check.products import AsEmulated, ModelRecorder
from fewbits.torch._check.recording import is_same, narrowed
from fewbits.torch._check.steps import ModelTape
from fewbits.torch._check.watching import (
    OBJECT_DEPTH,
    Arguments,
    Call,
    Side,
    Spot,
    copied_for,
    named_arguments,
    state_of,
    tensors_of,
    watch,
    with_last_tokens,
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
    step: int  # The number of its last step that does work. A cache is judged long after that.
    inner_module: str | None = None  # Where in a fused module the cause lies.
    is_probed: bool = False  # The fault showed on other inputs than the recorded ones.


def _common_caller(calls: list[Call]) -> Call:
    shared: list[Call] = [
        x for x, *others in zip(*map(Call.lineage, calls), strict=False) if {*others} <= {x}
    ]
    return shared[-1]


class Judge:
    def __init__(
        self,
        pairs: dict[Spot, Pair],
        tape: ModelTape,
        must_see: float,
        advance: Callable[[Spot], None],
    ) -> None:
        self.findings: list[Finding] = []
        self.tape = tape
        self._memory = Memory(self.tape)
        self._pairs, self._must_see, self._advance = pairs, must_see, advance
        # The last inputs that passed, since siblings often take the same.
        self._passed: tuple[Value, Value] | None = None
        self._lent: dict[Call, list[tuple[torch.Tensor, Value, Value]]] = {}
        self._masks: dict[Call, torch.Tensor] = {}
        self._padded: WeakKeyDictionary[Value, torch.Tensor] = WeakKeyDictionary()
        # The steps behind each recorded table of positions that passed.
        self._tables: WeakKeyDictionary[Value, Value] = WeakKeyDictionary()

    def run(
        self, reference: nn.Module, arguments: Arguments, copies: dict[str, torch.Tensor]
    ) -> None:
        def recorded() -> Any:
            args, kwargs = copied_for(reference, arguments, widen=True)
            self._note_padding(self.tape.call, named_arguments(reference, args, kwargs))
            for path, tensor in tensors_of((args, kwargs), "input", OBJECT_DEPTH).items():
                self._memory.introduce(tensor, path, True)
            for name, tensor in state_of(reference).items():
                self._memory.introduce(tensor, name, True)
                self.tape.weights.add(name)
                if name in copies:
                    self.tape.copied.add(name)
                    value = self.tape.tensor(copies[name], name, True)
                    value.dtype = tensor.dtype
                    self._memory.assume(tensor, value)
            with AsEmulated(self.tape):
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
            if side == "input":
                self._note_padding(call, tensors)
            elif call in self._masks and "" in tensors:
                self._padded[self._memory.read(tensors[""])] = self._masks.pop(call)
            outputs = {id(x) for x in tensors.values()} if side == "output" else ()
            # After a sort, the model may hand its tokens to the children in another order.
            is_ordered = self.tape.sorters.isdisjoint(call.lineage()[:-1])
            for path, tensor in (tensors if call.caller else with_last_tokens(tensors)).items():
                spot = call.spot(side, path)
                if spot in self._pairs and is_ordered:
                    self._checkpoint(call, spot, tensor)
                    self._advance(spot)
            for tensor, own, lent in self._lent.pop(call, ()) if side == "output" else ():
                if id(tensor) not in outputs and self._memory.read(tensor) is lent:
                    self._memory.assume(tensor, own)
        if side == "output" and call.has_children:
            self._memory.forget_freed()
        self.tape.call = call if side == "input" else call.caller or call

    def _note_padding(self, call: Call, inputs: Mapping[str, Any]) -> None:
        if (rows := padded_rows(call, inputs)) is not None:
            self._masks[call] = rows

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
            if self.tape.is_weight(value):  # A parametrisation has made it.
                self.tape.weights.add(known.name)
                self.tape.copied.add(known.name)
            if not value.is_data and value.op is not None and finding.verdict == "rounding":
                self._tables[known] = value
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
        permissions = tape.permissions_of(work[-1]) if work else tape.permissions
        if actual.dtype == torch.float32 and permissions.is_narrow:
            narrow = narrowed(actual)
            actual = narrow if permissions.type_of(narrow.dtype) == permissions.working else actual
        kind = (emulated and emulated.output) or tape.permissions.type_of(actual.dtype)
        dump = actual.view(torch.uint8) if actual.dtype == torch.bool else actual
        last = tape.move("cast", [value], value.shape, output=kind, actual=dump)
        last.name = tape.fresh_name(f"{spot.module or 'the model'} ({spot.side}{_part(spot)})")
        last.keys["source"] = value.keys.get("source", "reference")
        diagnosis, padding = self._diagnosed(last)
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
            tape.step_of[work[-1]].number if work else len(tape.steps),
            inner.name if inner and inner is not holder else None,
        )

    def _diagnosed(self, last: Value) -> tuple[Diagnosis, int]:
        """With the number of elements that padding has left unjudged."""
        tape, must_see = self.tape, self._must_see
        diagnosis = diagnosed(tape, [last], must_see, tape.is_changed_weight)
        padding = (
            0 if diagnosis.verdict == "rounding" else without_padding(tape, last, self._padded)
        )
        if padding:
            diagnosis = diagnosed(tape, [last], must_see, tape.is_changed_weight)
        if diagnosis.first_fault and diagnosis.first_fault.cause in _UNPLACED_CAUSES:
            tables = {x: self._tables[x] for x in ancestors([last]) if x in self._tables}
            if tables:
                other = diagnose(_with_steps_behind(tape, last, tables), must_see=must_see)
                if other.first_fault and other.first_fault.cause not in _UNPLACED_CAUSES:
                    diagnosis = other
        return diagnosis, padding


def _with_steps_behind(tape: ModelTape, last: Value, tables: dict[Value, Value]) -> dict[str, Any]:
    """The case in which tables are computed, so that a cause can change their base or positions."""
    case = tape.case([*tables.values(), last])
    names = {known.name: own.name for known, own in tables.items()}
    for stage in case["stage"]:
        stage["inputs"] = [names.get(x, x) for x in stage["inputs"]]
    return case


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
