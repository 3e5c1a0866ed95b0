"""Which recorded tensor belongs to which of the reference's.

Names come first. For the rest, the reference is run again and again, and goes on from each paired
tensor with the recorded values, so that neither drift nor a fault hides the pairs behind it.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from fewbits.torch._check.namesakes import named_pairs, translations
from fewbits.torch._check.offers import Offer, other_forms
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Change, Sketch, Survey, distance, distances
from fewbits.torch._check.watching import Spot

# Two tensors that are each other's nearest are a pair if they are as near as rounding leaves them,
_SURELY_NEAR = 0.02
# or if they are related, and every rival is this many times as far.
_RELATED, _CLEAR_LEAD = 0.3, 2
# Fewer elements agree by chance.
_LEAST_SIZE = 8
# A pair that is this many times as far apart as the median one is faulty, or is no pair.
_SUSPECT = 2
# A change of a distance by this factor is no accident of sampling.
_TELLING = 1.25
# Runs of the reference that the search may take. A healthy port needs about five.
_MOST_RUNS = 48


@dataclass(eq=False)
class Pair:
    offer: Offer
    basis: Literal["name", "values", "position"]
    is_settled: bool = False  # No test of the values may part it.


def _first_of_each(sketches: Iterable[tuple[Spot, Sketch]]) -> dict[int, Spot]:
    first: dict[int, Spot] = {}
    for spot, sketch in sketches:
        first.setdefault(sketch.key, spot)
    return first


class Pairing:
    def __init__(
        self,
        recording: Recording,
        run: Callable[[Mapping[Spot, Change]], Survey],
        names: Mapping[str, str],
    ) -> None:
        self.pairs: dict[Spot, Pair] = {}
        self._recording, self._survey, self._runs = recording, run, 0
        self._parted: set[tuple[Spot, int]] = set()
        self._offers = {spot: Offer.of(spot, x) for spot, x in recording.tensors.items()}
        self._other_forms: list[Offer] | None = None
        # The reference on its own, and going on from the pairs.
        self.free = self.forced = run({})
        self.translated, self._stated = translations(
            names, (name for name, _ in recording.calls), (name for name, _ in self.free.calls)
        )
        self._add_named()
        while self._runs < _MOST_RUNS:
            self.forced = self._run(self.pairs)
            if not (self._add_named() or self._add_near() or self._add_placed() or self._part()):
                break
        else:
            # A guess that was never tested must not raise an alarm.
            self.pairs = {
                spot: pair
                for spot, pair in self.pairs.items()
                if pair.is_settled or pair.basis != "position"
            }

    def local_distances(self, run: Survey | None = None) -> dict[Spot, float]:
        """How far each pair is apart, in the order of the run."""
        return {
            spot: distance(sketch, self.pairs[spot].offer.sketch)
            for spot, sketch in (run or self.forced).computed.items()
            if spot in self.pairs
        }

    def unpaired(self) -> list[Spot]:
        """The recorded outputs of the calls that have no part in any pair."""
        spots = [x for pair in self.pairs.values() for x in (pair.offer.spot, *pair.offer.beside)]
        used = {self._offers[spot].sketch.key for spot in spots}
        outputs = {x: y.sketch.key for x, y in self._offers.items() if x.side == "output"}
        calls = {spot[:2] for spot, key in outputs.items() if key in used}
        return [spot for spot in outputs if spot[:2] not in calls]

    def _run(self, pairs: dict[Spot, Pair]) -> Survey:
        self._runs += 1
        return self._survey({spot: pair.offer.instead_of for spot, pair in pairs.items()})

    def _add(self, spot: Spot, pair: Pair) -> bool:
        if spot in self.pairs or (spot, pair.offer.sketch.key) in self._parted:
            return False
        # Masks that mean the same differ with their type, and with the kind of attention.
        sketch = self.forced.computed[spot]
        if spot.module != "" and (sketch.is_mask or sketch.dtype == torch.bool):
            return False
        self.pairs[spot] = pair
        return True

    def _add_named(self) -> bool:
        count = len(self.pairs)
        for theirs, ours in named_pairs(self._recording, self.forced, self.translated):
            lineages = self._recording.calls[ours[:2]], self.forced.calls[theirs[:2]]
            kinds = [[type(x.module) for x in call.lineage()[-2:]] for call in lineages]
            # In other code, the same name may stand for something else.
            is_settled = kinds[0] == kinds[1] or self._recording.is_dumped or theirs.module == ""
            is_stated = ours.module in self._stated and ours.side == "output"
            self._add(theirs, Pair(self._offers[ours], "name", is_settled or is_stated))
        return len(self.pairs) > count

    def _open_spots(self) -> dict[int, Spot]:
        """Where the reference first shows each tensor that no recorded one has replaced."""
        taken = {self.forced.passed_on[x].key for x in self.pairs if x in self.forced.passed_on}
        taken |= {self.forced.computed[x].key for x in self.pairs if x in self.forced.computed}
        return _first_of_each(
            (spot, sketch)
            for spot, sketch in self.forced.computed.items()
            if sketch.key not in taken and _is_telling(sketch)
        )

    def _all_offers(self) -> list[Offer]:
        if self._other_forms is None:
            first = _first_of_each((spot, offer.sketch) for spot, offer in self._offers.items())
            spots = [spot for spot in first.values() if _is_data(self._offers[spot].sketch)]
            self._other_forms = [self._offers[spot] for spot in spots]
            self._other_forms += other_forms(self._recording, spots, self.free)
        return self._other_forms

    def _add_near(self) -> bool:
        count = len(self.pairs)
        if not self.unpaired():
            return False
        rows: dict[int, list[Spot]] = defaultdict(list)
        for spot in self._open_spots().values():
            rows[self.forced.computed[spot].size].append(spot)
        columns: dict[int, dict[int, Offer]] = defaultdict(dict)
        for offer in self._all_offers():
            columns[offer.sketch.size].setdefault(offer.sketch.key, offer)
        used = {pair.offer.sketch.key for pair in self.pairs.values()}
        for size in rows.keys() & columns.keys():
            offers = list(columns[size].values())
            table = distances(
                [self.forced.computed[spot] for spot in rows[size]], [x.sketch for x in offers]
            )
            for row, column in enumerate(table.argmin(1).tolist()):
                near = float(table[row, column])
                rivals = torch.cat([table[row], table[:, column]])
                is_clear = near < _RELATED and int((rivals <= _CLEAR_LEAD * near).sum()) == 2
                is_sure = near < _SURELY_NEAR and int(table[:, column].argmin()) == row
                if (is_clear or is_sure) and offers[column].sketch.key not in used:
                    self._add(rows[size][row], Pair(offers[column], "values"))
        return len(self.pairs) > count

    def _add_placed(self) -> bool:
        """Guesses that modules which take the same tensor give the same, whatever their values."""
        count = len(self.pairs)
        if not self.unpaired():
            return False
        outputs: dict[int, list[Offer]] = defaultdict(list)  # By the key of the recorded tensor.
        for offer in self._all_offers():
            if not offer.is_reordered:
                outputs[self._offers[offer.spot].sketch.key].append(offer)
        ours = _flows({spot: offer.sketch for spot, offer in self._offers.items()})
        takers: dict[int | None, list[Spot]] = defaultdict(list)
        for spot, source in ours.items():
            takers[source].append(spot)
        open_spots = self._open_spots()
        for spot, source in _flows(self.forced.passed_on).items():
            sketch = self.forced.computed[spot]
            first = open_spots.get(sketch.key)
            if first is None or first in self.pairs or source not in takers:
                continue
            is_parent = self.forced.calls[spot[:2]].has_children
            ranked = [
                (self._recording.calls[taker[:2]].has_children != is_parent, offer)
                for taker in takers[source]
                for offer in outputs[self._offers[taker].sketch.key]
                if (offer.sketch.size, offer.sketch.shape[-1:]) == (sketch.size, sketch.shape[-1:])
                and (first, offer.sketch.key) not in self._parted
                and self._is_free(offer)
            ]
            if ranked:
                self._add(first, Pair(min(ranked, key=lambda each: each[0])[1], "position"))
        return len(self.pairs) > count

    def _is_free(self, offer: Offer) -> bool:
        for other in (pair.offer for pair in self.pairs.values()):
            if other.sketch.key == offer.sketch.key:
                return False
            if self._offers[other.spot].sketch.key == self._offers[offer.spot].sketch.key:
                a, b = offer.columns, other.columns
                if a is None or b is None or (a.start < b.stop and b.start < a.stop):
                    return False
        return True

    def _part(self) -> bool:
        """Tells faulty pairs from false ones. What follows a faulty tensor fits better with its
        values than without; what follows a false pair, such as queries in another order, worse."""
        apart = self.local_distances()
        usual = statistics.median([x for x in apart.values() if x > 0] or [0])
        suspects = {
            spot
            for spot, far in apart.items()
            if not self.pairs[spot].is_settled
            and (far > _SUSPECT * usual or self.pairs[spot].basis == "position")
        }
        if not suspects:
            return False
        # A tensor may be paired at several spots, of which the later ones would put it back.
        keys = {self.pairs[spot].offer.sketch.key for spot in suspects}
        kept = {spot: x for spot, x in self.pairs.items() if x.offer.sketch.key not in keys}
        without = self.local_distances(self._run(kept))
        order = [spot for spot in apart if spot in without]
        moved = [spot for spot in order if without[spot] != apart[spot]]
        places = {spot: place for place, spot in enumerate(order)}
        pairs = dict(self.pairs)
        # One that follows another suspect waits until that is settled.
        for spot in suspects.difference(moved) or suspects:
            pair, key = pairs[spot], pairs[spot].offer.sketch.key
            later = (x for x in moved if places[x] > places.get(spot, len(order)))
            witness = next((x for x in later if pairs[x].offer.sketch.key != key), None)
            loss, fit = (1.0, 1.0) if witness is None else (without[witness], apart[witness])
            is_guess = pair.basis == "position" and apart[spot] > _RELATED
            is_result = any(x.module == "" and y.offer.sketch.key == key for x, y in pairs.items())
            pair.is_settled = is_result or loss > fit * (_TELLING if is_guess else 1 / _TELLING)
            for other, twin in pairs.items():
                is_twin = twin.offer.sketch.key == key and not twin.is_settled
                if is_twin and not pair.is_settled and other in self.pairs:
                    del self.pairs[other]
                    self._parted.add((other, key))
        return True


def _is_data(sketch: Sketch) -> bool:
    return sketch.dtype.is_floating_point and not sketch.is_mask and sketch.size >= _LEAST_SIZE


def _is_telling(sketch: Sketch) -> bool:
    return _is_data(sketch) and bool(sketch.values.any())


def _flows(sketches: dict[Spot, Sketch]) -> dict[Spot, int]:
    """For each output, the key of the first input of its call. Floats come before integers."""
    sources: dict[tuple[str, int], Sketch] = {}
    for spot, sketch in sketches.items():
        if spot.side == "input":
            known = sources.setdefault(spot[:2], sketch)
            if sketch.dtype.is_floating_point and not known.dtype.is_floating_point:
                sources[spot[:2]] = sketch
    return {x: sources[x[:2]].key for x in sketches if x.side == "output" and x[:2] in sources}
