"""Pairs that follow from names: the same ones, or those that `names=` gives."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import torch

from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, Survey, distance
from fewbits.torch._check.watching import LAST_TOKEN, Side, Spot

# Tensors that are farther apart than this say nothing by their values.
_UNRELATED = 1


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


def _nearest_first(
    pairs: list[tuple[Spot, Spot]], recording: Recording, reference: Survey
) -> list[tuple[Spot, Spot]]:
    """Unrelated ones keep their order, since a faulty tensor needs its pair too."""
    if len(pairs) < 2:
        return pairs
    sketches = {ours: Sketch.of(recording.tensors[ours]) for ours in {x for _, x in pairs}}
    return sorted(
        pairs, key=lambda x: min(distance(reference.computed[x[0]], sketches[x[1]]), _UNRELATED)
    )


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
        fitting = [
            (x, spot)
            for spot in spots
            for x in candidates
            if _fits(recording.tensors[spot], reference.computed[x])
        ]
        # In other code, the same place in a result or the same argument may be something else.
        is_other_code = (
            other is not None
            and name != ""
            and not recording.is_dumped
            and type(recording.calls[name, number].module)
            is not type(reference.calls[other, number].module)
        )
        pairs = [(x, spot) for x, spot in fitting if x.path == spot.path]
        if side == "output":  # They may come in another container.
            paths = {x.path for x in candidates}
            pairs += [
                (x, spot)
                for x, spot in fitting
                if spot.path not in paths or (is_other_code and x.path != spot.path)
            ]
            if is_other_code or not paths & {x.path for x in spots}:
                pairs = _nearest_first(pairs, recording, reference)
        elif len(spots) == len(candidates) == 1:
            pairs = fitting
        elif is_other_code:
            # One that takes more such tensors may add them first, so only their values can tell.
            ours, others = Counter(x for x, _ in fitting), Counter(x for _, x in fitting)
            pairs = [(x, spot) for x, spot in pairs if ours[x] <= others[spot]]
            named = {x for x, _ in pairs}, {x for _, x in pairs}
            rivals = [(x, y) for x, y in fitting if x in named[0] and y in named[1]]
            pairs = _nearest_first(list(dict.fromkeys(pairs + rivals)), recording, reference)
        while pairs:
            first = pairs[0]
            yield first
            pairs = [x for x in pairs if x[0] != first[0] and x[1] != first[1]]
