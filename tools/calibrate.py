"""Count the diagnosis's false alarms and misses on seeded random kernels.

Run it after a change to src/noise/constants.hpp. It fails on any false alarm, and if more faults
are missed than MOST_MISSED allows.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable

import torch
from random_kernels import Kernel
from torch import Tensor

import fewbits as fb

MOST_MISSED = 0.02
# A planted fault counts if it moves the result by this many times the error of an unfused run.
VISIBLE = 3


def one_element(x: Tensor) -> Tensor:
    spoilt = x.flatten().clone()
    spoilt[len(spoilt) // 3] += x.abs().max()
    return spoilt.view_as(x)


FAULTS: dict[str, Callable[[Tensor], Tensor]] = {
    "a factor of 1.05": lambda x: x * 1.05,
    "a zero last column": lambda x: torch.cat([x[..., :-1], 0 * x[..., -1:]], -1),
    "one wrong element": one_element,
}


def judged(kernel: Kernel, actual: Tensor, seed: int) -> fb.Diagnosis:
    if seed % 2:
        return fb.check(actual, kernel.reference, kernel.x)
    return fb.diagnose(kernel.case(actual))


def count_alarms(seeds: range) -> int:
    verdicts: Counter[str] = Counter()
    worst = {"max_over_noise": 0.0, "rms_over_noise": 0.0}
    for seed in seeds:
        kernel = Kernel(seed)
        result = judged(kernel, kernel.run(), seed)
        verdicts[result.verdict] += 1
        if result.verdict == "fault":
            print(f"false alarm, seed {seed}, {kernel}\n  {result.sentence}", flush=True)
            continue
        for stage in result.to_dict()["stages"]:
            worst = {key: max(most, stage[key] or 0) for key, most in worst.items()}
    print(
        f"{len(seeds)} healthy kernels: {verdicts['fault']} false alarms, "
        f"{verdicts['undecided']} undecided. Error over noise is at most "
        f"{worst['max_over_noise']:.3g} in an element and {worst['rms_over_noise']:.3g} overall."
    )
    return verdicts["fault"]


def share_missed(seeds: range) -> float:
    planted: Counter[str] = Counter()
    missed: Counter[str] = Counter()
    for seed in seeds:
        kernel = Kernel(seed)
        name, place = list(FAULTS)[seed % len(FAULTS)], seed // 6 % len(kernel.layers)
        actual = kernel.run(
            lambda layer, x, fault=FAULTS[name], place=place: fault(x) if layer == place else x  # type: ignore[misc]
        )
        healthy = Kernel(seed).run().float()
        rounding = (kernel.reference(kernel.x).float() - healthy).norm()
        least = torch.finfo(actual.dtype).eps * healthy.norm()
        if (actual - healthy).norm() <= VISIBLE * max(rounding, least):
            continue
        planted[name] += 1
        if judged(kernel, actual, seed).verdict == "rounding":
            missed[name] += 1
            print(f"missed, seed {seed}, {kernel}: {name} in layer {place}", flush=True)
    for name, count in planted.items():
        print(f"{count} kernels with {name}: {missed[name]} missed")
    return missed.total() / max(1, planted.total())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--healthy", type=int, default=10_000)
    parser.add_argument("--faulty", type=int, default=1_000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)  # The tensors are small.
    first = options.first_seed
    alarms = count_alarms(range(first, first + options.healthy))
    missed = share_missed(range(first, first + options.faulty))
    sys.exit(alarms > 0 or missed > MOST_MISSED)


if __name__ == "__main__":
    main()
