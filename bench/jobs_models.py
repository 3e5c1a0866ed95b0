"""The check of a whole model, against the time of running its reference.

Run as a script, it prints the time and the peak memory of one check, on all cores.
"""

import resource
import time
from collections.abc import Iterator
from typing import Any

from job import Contest, Job

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 128
TEXT = (
    "A port of a language model rarely gives the same bits as the original. Sums are taken in "
    "another order, weights are stored in fewer digits, and attention is fused into one kernel. "
    "None of that is wrong, but it hides what is: a scale that was applied twice, a mask that is "
    "off by one, or a bias that never left the checkpoint. The text still reads well at first, and "
    "only a long evaluation shows that something has been lost. Then somebody spends a week with "
    "hooks and print statements, comparing columns of numbers by eye, and wonders at each layer "
    "whether a difference of two percent is small or large. It depends on the layer, of course."
)


def tokens_for(model: str, count: int) -> Any:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(model)(TEXT, return_tensors="pt").input_ids
    assert ids.shape[1] >= count
    return ids[:, :count]


def prepare() -> Contest:
    import torch
    from transformers import AutoModelForCausalLM

    import fewbits.torch

    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16)
    reference = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    ids = tokens_for(SMOL, TOKENS)

    def check(result: Any, _output: Any, _peer: str) -> None:
        if (result.verdict, result.coverage) != ("rounding", 1):
            raise AssertionError(result.sentence)

    return Contest(
        lambda: fewbits.torch.check(model, reference, ids),
        {"running the reference": torch.no_grad()(lambda: reference(ids))},
        check,
    )


def jobs() -> Iterator[Job]:
    yield Job(f"Check SmolLM2-135M in bf16, {TOKENS} tokens", prepare)


if __name__ == "__main__":
    contest, start = prepare(), time.perf_counter()
    print(contest.ours())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{time.perf_counter() - start:.1f} s, {peak} MiB")
