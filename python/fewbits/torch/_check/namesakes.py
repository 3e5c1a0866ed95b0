"""Pairs that follow from names: the same ones, or those that `names=` gives."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import torch

from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, Survey
from fewbits.torch._check.watching import LAST_TOKEN, Side, Spot


def nearest(name: str, known: Iterable[str]) -> str:
    found = difflib.get_close_matches(name, list(known), cutoff=0.3)
    return f"; the nearest names are {', '.join(map(repr, found))}" if found else ""


def _filled(pattern: str, parts: Iterable[str]) -> str:
    remaining = iter(parts)
    return re.sub(r"\*", lambda _: next(remaining), pattern)


def translations(
    names: Mapping[str, str], ours: Iterable[str], theirs: Iterable[str]
) -> tuple[dict[str, str], set[str]]:
    """The reference's name for each of ours that has one, and those of ours that `names` states.

    Children follow their parent, and a `*` stands for the same text on both sides.
    """
    ours, theirs = list(ours), set(theirs)
    found, stated = {name: name for name in ours}, set()
    for pattern, target in sorted(names.items(), key=lambda item: item[0].count(".")):
        if pattern.count("*") != target.count("*"):
            raise ValueError(f"names: {pattern!r} and {target!r} need equally many *")
        rule = re.compile(re.escape(pattern).replace(r"\*", "(.*?)") + r"(\..*)?")
        matches = [match for name in ours if (match := rule.fullmatch(name))]
        if not matches:
            raise ValueError(f"names: the model has no {pattern!r}{nearest(pattern, ours)}")
        for match in matches:
            *parts, rest = match.groups()
            found[match.string] = (_filled(target, parts) + (rest or "")).lstrip(".")
            if rest is None:
                stated.add(match.string)
        targets = {_filled(target, match.groups()) for match in matches}
        # A list of modules is never called itself.
        if not any(name == x or name.startswith(f"{x}.") for x in targets for name in theirs):
            raise ValueError(f"names: the reference has no {target!r}{nearest(target, theirs)}")
    # A name that `names` gives away is not its namesake's any more.
    taken = {other for name, other in found.items() if other != name}
    return {
        name: other
        for name, other in found.items()
        if other in theirs and (other != name or other not in taken)
    }, stated


def _fits(tensor: torch.Tensor, sketch: Sketch) -> bool:
    """Leading axes may be merged or split."""
    return (
        tensor.numel() == sketch.size
        and tuple(tensor.shape[-1:]) == sketch.shape[-1:]
        and tensor.is_floating_point() == sketch.dtype.is_floating_point
        and not (tensor.is_complex() or sketch.dtype.is_complex)
    )


def _by_call(spots: Iterable[Spot]) -> dict[tuple[str, int, Side], list[Spot]]:
    grouped = defaultdict(list)
    for spot in spots:
        grouped[spot[:3]].append(spot)
    return grouped


def named_pairs(
    recording: Recording, reference: Survey, translated: dict[str, str]
) -> Iterator[tuple[Spot, Spot]]:
    """Spots of the reference, each with the model's."""
    theirs = _by_call(x for x in reference.computed if not x.path.endswith(LAST_TOKEN))
    our_counts, their_counts = (Counter(x for x, _ in run.calls) for run in (recording, reference))
    for (name, number, side), spots in _by_call(recording.tensors).items():
        other = translated.get(name)
        # A dump may also be named after a field of the model's result, such as "logits".
        if other is None and recording.is_dumped:
            fields = f"[{name!r}]", f".{name}"
            candidates = [x for x in theirs["", 0, side] if x.path in fields or name == "output"]
        elif other is not None and our_counts[name] == their_counts[other]:
            candidates = list(theirs[other, number, side])
        else:
            continue
        paths = {x.path for x in candidates}
        # Outputs may come in another container. Several inputs under other names need their values.
        may_be_renamed = side == "output" or len(spots) == len(candidates) == 1
        for spot in sorted(spots, key=lambda x: x.path not in paths):
            fitting = [
                x
                for x in candidates
                if (x.path == spot.path or (may_be_renamed and spot.path not in paths))
                and _fits(recording.tensors[spot], reference.computed[x])
            ]
            if fitting:
                candidates.remove(fitting[0])
                yield fitting[0], spot
