"""Time fewbits beside its peers, in one process and in turns.

Each job first checks that the outputs agree. A time is the best of several turns.
"""

import argparse
import ctypes
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

# Thread pools read these when their library is imported.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "FEWBITS_THREADS"):
    os.environ[variable] = "1"
# conda's PyTorch does not link what it compiles to SLEEF, and so would compile scalar code.
for sleef in Path(sys.base_prefix, "lib").glob("libsleef.so"):
    ctypes.CDLL(sleef, ctypes.RTLD_GLOBAL)
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

from job import COPY, Contest, Job  # noqa: E402
from machine import copy_of, describe_machine, share_of_limit  # noqa: E402
from timing import best_times, time_text  # noqa: E402

COLUMNS = ("Job", "fewbits", "Peer", "Peer's time", "Ratio", "Target", "Of the limit")


def all_jobs() -> Iterator[Job]:
    for path in sorted(Path(__file__).parent.glob("jobs_*.py")):
        yield from importlib.import_module(path.stem).jobs()


def check_outputs(contest: Contest) -> None:
    ours = contest.ours()
    for name, peer in contest.peers.items():
        contest.check(ours, peer(), name)


def table_rows(
    job: Job, contest: Contest, seconds: float, every_peer: bool
) -> Iterator[tuple[str, ...]]:
    calls = dict(contest.peers)
    if job.target_peer == COPY:
        calls[COPY] = copy_of(contest.bytes_moved)
    ours, *times = best_times([contest.ours, *calls.values()], seconds)
    shares = contest.peer_share or {}
    peers = {name: t / shares.get(name, 1) for name, t in zip(calls, times, strict=True)}
    ranked = sorted(peers, key=lambda name: (name == COPY, peers[name]))
    judged = job.target_peer or ranked[0]
    lead = (job.name, time_text(ours))
    limit = "" if judged == COPY else share_of_limit(contest, ours)
    for name in ranked:
        if not (every_peer or name in (judged, ranked[0])):
            continue
        ratio, target = peers[name] / ours, ""
        if job.target and name == judged:
            target = f"{job.target:.3g}x" + ("" if ratio >= job.target else " (missed)")
        shown = f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"
        yield (*lead, name, time_text(peers[name]), shown, target, limit)
        lead, limit = ("", ""), ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose name has one of these")
    parser.add_argument("--seconds", type=float, default=1, help="time to spend on each job")
    parser.add_argument("--every-peer", action="store_true", help="show the slower peers too")
    options = parser.parse_args()

    words = [word.lower() for word in options.words] or [""]
    jobs = [job for job in all_jobs() if any(word in job.name.lower() for word in words)]
    if not jobs:
        parser.error("no job has such a name")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    differences: dict[str, None] = {}
    for job in jobs:
        contest = job.prepare()
        check_outputs(contest)
        differences |= dict.fromkeys(contest.differences)
        for row in table_rows(job, contest, options.seconds, options.every_peer):
            print(f"| {' | '.join(row)} |", flush=True)
        del contest  # The next one may need the memory.
    print(f"\n{describe_machine()}")
    if differences:
        print("\nWhere a peer's arithmetic differs from ours:\n", *differences, sep="\n- ")
    return 0


if __name__ == "__main__":
    sys.exit(main())
