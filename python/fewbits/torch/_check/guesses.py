"""For tensors whose values match nothing: modules that take the same tensor may give the same."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from fewbits.torch._check.offers import MOST_FUSED, Offer
from fewbits.torch._check.recording import Recording
from fewbits.torch._check.sketches import Sketch, Survey
from fewbits.torch._check.watching import Spot


def _sources(sketches: dict[Spot, Sketch]) -> dict[Spot, int]:
    """For each output, the key of the first input of its call. Floats come before integers."""
    first: dict[tuple[str, int], Sketch] = {}
    for spot, sketch in sketches.items():
        if spot.side == "input":
            known = first.setdefault(spot[:2], sketch)
            if sketch.dtype.is_floating_point and not known.dtype.is_floating_point:
                first[spot[:2]] = sketch
    return {x: first[x[:2]].key for x in sketches if x.side == "output" and x[:2] in first}


def _fused_widths(reference: Survey, sources: dict[Spot, int]) -> dict[Spot, set[int]]:
    """How wide each projection is together with neighbours that take the same tensor."""
    siblings: dict[int, list[Spot]] = defaultdict(list)
    for spot, source in sources.items():
        is_leaf = not reference.calls[spot[:2]].has_children
        if is_leaf and not spot.path and reference.computed[spot].shape:
            siblings[source].append(spot)
    widths: dict[Spot, set[int]] = defaultdict(set)
    for spots, count in itertools.product(siblings.values(), range(2, MOST_FUSED + 1)):
        for start in range(len(spots) - count + 1):
            group = spots[start : start + count]
            for spot in group:
                widths[spot].add(sum(reference.computed[x].shape[-1] for x in group))
    return widths


class Guesses:
    def __init__(
        self, recording: Recording, sketches: dict[Spot, Sketch], offers: list[Offer]
    ) -> None:
        self._recording, self._sketches = recording, sketches
        self._sources = _sources(sketches)
        self._forms: dict[int, list[Offer]] = defaultdict(list)  # By the recorded tensor's key.
        for offer in offers:
            if not offer.is_reordered:
                self._forms[sketches[offer.spot].key].append(offer)
        self._takers: dict[int, list[Spot]] = defaultdict(list)
        outputs: dict[tuple[str, int], list[Spot]] = defaultdict(list)
        for spot, source in self._sources.items():
            self._takers[source].append(spot)
            outputs[spot[:2]].append(spot)
        # A fused residual and norm gives the norm's input after its output.
        for spot, *others in outputs.values():
            for other in others:
                self._takers[sketches[other].key].append(spot)

    def for_outputs(
        self, reference: Survey, parted: Iterable[tuple[Spot, int]]
    ) -> Iterator[tuple[Spot, list[Offer]]]:
        """Each output of the reference, with what may stand for it, the likeliest first.

        The two tensors of a parted pair differ, but may still have the same place.
        """
        twins = {reference.passed_on[x].key: key for x, key in parted if x in reference.passed_on}
        sources = _sources(reference.passed_on)
        fused = _fused_widths(reference, sources)
        for spot, source in sources.items():
            wanted, is_parent = reference.computed[spot], reference.calls[spot[:2]].has_children
            takers = self._takers.get(source) or self._takers.get(twins.get(source, 0), [])
            alike = [x for x in takers if self._recording.calls[x[:2]].has_children == is_parent]
            offers = [
                offer
                for taker in dict.fromkeys(alike + takers)
                for offer in self._forms[self._sketches[taker].key]
                if (offer.sketch.size, offer.sketch.shape[-1:]) == (wanted.size, wanted.shape[-1:])
                and (not offer.columns or self._sketches[taker].shape[-1] in fused[spot])
                and (is_parent or self._is_one_step(taker, offer))
            ]
            yield spot, offers

    def _is_one_step(self, taker: Spot, offer: Offer) -> bool:
        """Not the output of a block's last child, which has taken another tensor than the block."""
        return self._sources.get(offer.spot, self._sources[taker]) == self._sources[taker]
