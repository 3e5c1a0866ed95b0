"""Which recorded tensor belongs to which of the reference's.

Names come first. For the rest, the reference is run again and again, and goes on from each paired
tensor with the recorded values, so that neither drift nor a fault hides the pairs behind it.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from fewbits.torch._check.guesses import Guesses
from fewbits.torch._check.namesakes import named_pairs, translations
from fewbits.torch._check.offers import Offer, other_forms, reordered
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Change, Sketch, Survey, distance, distances
from fewbits.torch._check.watching import Call, Spot, role_of
from fewbits.torch._check.weights import Matrices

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
# Not even products in 8 bits leave a pair this far apart.
_GROSS = 0.1
# A difference is taken back if the next pair comes this many times nearer without it.
_CANCELS = 4
# What limits the runs of the reference. A healthy port needs under ten, and one that is far off in
# every layer a few for each.
_SPARE_RUNS, _CALLS_PER_RUN = 32, 3

# The same in every layer: the names of a pair's modules, the reference's class, and the side.
Role = tuple[str, ...]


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
        matrices: Matrices,
        run: Callable[[Mapping[Spot, Change]], Survey],
        names: Mapping[str, str],
    ) -> None:
        self.pairs: dict[Spot, Pair] = {}
        self._recording, self._survey, self._runs = recording, run, 0
        self._matrices = matrices
        self._parted: dict[tuple[Spot, int], None] = {}  # In their order.
        self._conventions: set[Role] = set()  # Those of the parted pairs.
        self._weighed: set[Spot] = set()
        self._offers = {spot: Offer(spot, [x]) for spot, x in recording.tensors.items()}
        self._other_forms: list[Offer] | None = None
        # The reference on its own, and going on from the pairs.
        self.free = self.forced = run({})
        self.translated, self._stated = translations(
            names, (name for name, _ in recording.calls), (name for name, _ in self.free.calls)
        )
        self._add_named()
        searching = _SPARE_RUNS + len(self.free.calls) // _CALLS_PER_RUN
        while self._runs < searching + _SPARE_RUNS:
            self.forced = self._run(self.pairs)
            may_add = self._runs < searching
            ways = self._add_named, self._add_near, self._add_choices, self._add_placed
            has_added = may_add and any(add() for add in ways)
            if not (has_added or self._part() or self._part_cancelled()):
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
        has_added = False
        for theirs, ours in named_pairs(self._recording, self.forced, self.translated):
            # A choice among several tensors may have been made while a fault still hid the values.
            known = self.pairs.get(theirs)
            if known and known.basis == "name" and known.offer.spot != ours:
                sketch = self.forced.computed[theirs]
                old, new = (distance(sketch, x.sketch) for x in (known.offer, self._offers[ours]))
                if _CLEAR_LEAD * new < old:
                    del self.pairs[theirs]
            lineages = self._recording.calls[ours[:2]], self.forced.calls[theirs[:2]]
            kinds = [[type(x.module) for x in call.lineage()[-2:]] for call in lineages]
            # In other code, the same name may stand for something else.
            is_settled = kinds[0] == kinds[1] or self._recording.is_dumped or theirs.module == ""
            is_stated = ours.module in self._stated and ours.side == "output"
            pair = Pair(self._offers[ours], "name", is_settled or is_stated)
            has_added |= self._add(theirs, pair)
        return has_added

    def _open_spots(self, even_before_pairs: bool = False) -> dict[int, Spot]:
        """Where the reference first shows each tensor that no recorded one has replaced."""
        taken = {self.forced.passed_on[x].key for x in self.pairs if x in self.forced.passed_on}
        if not even_before_pairs:
            taken |= {self.forced.computed[x].key for x in self.pairs if x in self.forced.computed}
        first = _first_of_each(
            (spot, sketch)
            for spot, sketch in self.forced.computed.items()
            if sketch.key not in taken and _is_telling(sketch)
        )
        return {key: spot for key, spot in first.items() if spot not in self.pairs}

    def _all_offers(self) -> list[Offer]:
        if self._other_forms is None:
            first = _first_of_each((spot, offer.sketch) for spot, offer in self._offers.items())
            spots = [spot for spot in first.values() if _is_data(self._offers[spot].sketch)]
            self._other_forms = [*reordered(self._recording, self._matrices, self.free)]
            self._other_forms += [self._offers[spot] for spot in spots]
            self._other_forms += other_forms(self._recording, spots, self.free)
        return self._other_forms

    def _add_near(self) -> bool:
        count = len(self.pairs)
        if not self.unpaired():
            return False
        rows: dict[int, list[Spot]] = defaultdict(list)
        # The model may do more to a tensor that the reference just hands on.
        for spot in self._open_spots(even_before_pairs=True).values():
            rows[self.forced.computed[spot].size].append(spot)
        columns: dict[int, dict[int, Offer]] = defaultdict(dict)
        # A part of a fused projection is that module's, even if it is handed on to another.
        for offer in sorted(self._all_offers(), key=lambda x: x.spot.side == "input"):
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

    def _add_choices(self) -> bool:
        """Integers beside a paired output, as a router's. What follows needs the model's own."""
        count = len(self.pairs)
        calls = {x[:3]: pair.offer.spot for x, pair in self.pairs.items() if x.side == "output"}
        for spot, sketch in self.forced.computed.items():
            if spot[:3] in calls and not sketch.dtype.is_floating_point:
                offer = self._offers.get(calls[spot[:3]]._replace(path=spot.path))
                if (
                    offer
                    and not offer.sketch.dtype.is_floating_point
                    and distance(sketch, offer.sketch) < _RELATED
                ):
                    self._add(spot, Pair(offer, "values", is_settled=True))
        return len(self.pairs) > count

    def _add_placed(self) -> bool:
        count = len(self.pairs)
        if not self.unpaired():
            return False
        sketches = {spot: offer.sketch for spot, offer in self._offers.items()}
        guesses = Guesses(self._recording, sketches, self._all_offers())
        open_spots = self._open_spots()
        waiting: set[Call] = set()  # A guess inside them may yet bring their values back.
        for spot, offers in guesses.for_outputs(self.forced, self._parted):
            first, call = (
                open_spots.get(self.forced.computed[spot].key),
                self.forced.calls[spot[:2]],
            )
            if first is None or call in waiting:
                continue
            if any(self._is_free(x) and self._add(first, Pair(x, "position")) for x in offers):
                waiting.update(call.lineage()[:-1])
        return len(self.pairs) > count

    def _is_free(self, offer: Offer) -> bool:
        for other in (pair.offer for pair in self.pairs.values()):
            if other.sketch.key == offer.sketch.key:
                return False
            if self._offers[other.spot].sketch.key == self._offers[offer.spot].sketch.key:
                a, b = offer.columns, other.columns
                if not a or not b or not set(a).isdisjoint(b):
                    return False
        return True

    def _part(self) -> bool:
        """Tells faulty pairs from false ones. What follows a faulty tensor fits better with its
        values than without; what follows a false pair, such as queries in another order, worse."""
        apart = self.local_distances()
        usual = statistics.median([x for x in apart.values() if x > 0] or [0])
        suspects = [
            spot
            for spot, far in apart.items()
            if not self.pairs[spot].is_settled
            and (far > _SUSPECT * usual or self.pairs[spot].basis == "position")
        ]
        if not suspects:
            return False
        # First all together, since queries and keys in another order are false only as a whole.
        trials = self._tried(suspects, apart)
        kinds: dict[Role, list[Spot]] = defaultdict(list)
        for spot in suspects:
            kinds[self._role(spot)].append(spot)
        if all(trials.values()) and len(kinds) > 1:
            # A guess must not owe its place to a faulty neighbour.
            for spots in kinds.values():
                if guesses := [x for x in spots if x in trials and self._is_guess(x, apart)]:
                    trials |= self._tried(guesses, apart)
        false = {self.pairs[spot].offer.sketch.key for spot, holds in trials.items() if not holds}
        for spot, pair in list(self.pairs.items()):
            if pair.offer.sketch.key in false and not pair.is_settled:
                self._remove(spot)
            pair.is_settled |= spot in trials and not false
        return True

    def _role(self, spot: Spot) -> Role:
        call = self.forced.calls.get(spot[:2])
        names = (role_of(x.module)[0] for x in (spot, self.pairs[spot].offer.spot))
        return *names, type(call and call.module).__name__, spot.side

    def _remove(self, spot: Spot) -> None:
        self._conventions.add(self._role(spot))
        self._parted[spot, self.pairs.pop(spot).offer.sketch.key] = None

    def _part_cancelled(self) -> bool:
        """Parts pairs, even namesakes, whose difference the next step takes back: a norm that is
        folded into a product is no fault of either."""
        apart = self.local_distances()
        gross = [x for x, far in apart.items() if far > _GROSS]
        roles: dict[Role, list[Spot]] = defaultdict(list)
        for spot in gross[:-1]:
            if spot not in self._weighed and self.pairs[spot].offer.spot.module not in self._stated:
                roles[self._role(spot)].append(spot)
        for role, spots in roles.items():
            self._weighed.update(spots)
            handed_on = {spot: self._handed_on(spot, apart) for spot in spots}
            left_out = {x for each in handed_on.values() for x in each}
            run = self._run({spot: x for spot, x in self.pairs.items() if spot not in left_out})
            without = apart | self.local_distances(run)
            moved = [x for x in apart if x not in left_out and without[x] != apart[x]]
            places = {spot: place for place, spot in enumerate(apart)}
            witnesses = {x: next((y for y in moved if places[y] > places[x]), x) for x in spots}
            # What follows a faulty tensor fits its values, so those pairs stay in any case.
            doubtful = [x for x, y in witnesses.items() if y != x and apart[y] > _GROSS]
            cancel = (_CANCELS * without[witnesses[x]] < apart[witnesses[x]] for x in doubtful)
            # A fault may spoil that in one layer, and then the others tell.
            if doubtful and (role in self._conventions or any(cancel)):
                for spot in (x for each in doubtful for x in handed_on[each]):
                    self._remove(spot)
                return True
        return False

    def _handed_on(self, first: Spot, apart: dict[Spot, float]) -> list[Spot]:
        """A paired spot, and the later ones that show the same two tensors."""
        key, later = self.pairs[first].offer.sketch.key, list(apart)[list(apart).index(first) + 1 :]
        same = (x for x in later if self.pairs[x].offer.sketch.key == key)
        return [first, *itertools.takewhile(lambda x: self.forced.computed[x].key == key, same)]

    def _is_guess(self, spot: Spot, apart: dict[Spot, float]) -> bool:
        return self.pairs[spot].basis == "position" and apart[spot] > _RELATED

    def _tried(self, suspects: list[Spot], apart: dict[Spot, float]) -> dict[Spot, bool]:
        """Whether each holds, by the first pair that moves in a run without them all."""
        keys = {spot: pair.offer.sketch.key for spot, pair in self.pairs.items()}
        # A tensor may be paired at several spots, of which the later ones would put it back.
        left_out = {keys[spot] for spot in suspects}
        run = self._run({spot: x for spot, x in self.pairs.items() if keys[spot] not in left_out})
        without = apart | self.local_distances(run)
        moved = [spot for spot in apart if without[spot] != apart[spot]]
        places = {spot: place for place, spot in enumerate(apart)}
        results = {key for spot, key in keys.items() if spot.module == ""}
        trials = {}
        # One that follows another suspect waits until that is settled.
        for spot in [x for x in suspects if x not in moved] or suspects:
            later = (x for x in moved if places[x] > places[spot] and keys[x] != keys[spot])
            witness = next(later, None)
            loss, fit = (1.0, 1.0) if witness is None else (without[witness], apart[witness])
            needed = _TELLING if self._is_guess(spot, apart) else 1 / _TELLING
            trials[spot] = keys[spot] in results or loss > fit * needed
        return trials


def _is_data(sketch: Sketch) -> bool:
    return sketch.dtype.is_floating_point and not sketch.is_mask and sketch.size >= _LEAST_SIZE


def _is_telling(sketch: Sketch) -> bool:
    return _is_data(sketch) and bool(sketch.values.any())
