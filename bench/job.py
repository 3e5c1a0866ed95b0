"""What a benchmark job is. Each `jobs_*.py` has a `jobs()` that yields them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

ELEMENTS = 1 << 20
# As a `target_peer`: a copy that moves as many bytes as the job.
COPY = "a copy"

Run = Callable[[], Any]


@dataclass(frozen=True)
class Contest:
    """The prepared calls of one job."""

    ours: Run
    peers: Mapping[str, Run]
    # Raises unless our output (first) agrees with the named peer's.
    check: Callable[[Any, Any, str], None]
    # The work of one call: bytes read and written, or multiply-adds.
    bytes_moved: int = 0
    multiply_adds: int = 0
    # For peers too slow for the whole job: the share of it that their call does.
    peer_share: Mapping[str, float] | None = None
    # Sentences on where a peer's arithmetic differs from ours, printed under the table.
    differences: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    name: str
    prepare: Callable[[], Contest]
    # The wanted speed, as a ratio to `target_peer`, or else to the fastest peer.
    target: float | None = None
    target_peer: str | None = None


def normal_values(*shape: int, seed: int = 0) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape or ELEMENTS, dtype=np.float32)
