"""What a generated token costs: a few rows times a weight stored [out, in], and a whole model."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from ggml_peer import ggml_product
from job import Contest, Job, Run, normal_values
from jobs_gguf import GGML
from jobs_mlp import HIDDEN, NARROW_DIFFERENCES, WIDTH, check_close, narrow_peers, weights
from jobs_models import SMOL, tokens_for

import fewbits as fb

OPENBLAS = "OpenBLAS float32"
PROMPT, NEW_TOKENS = 16, 32
FP8 = "e4m3fn@auto"
GGML_DIFFERENCE = (
    "ggml's products keep a running sum in each vector lane, and add those at the end."
)


def operands_of(rows: int, operands: str, shape: tuple[int, int]) -> tuple[Any, Any]:
    """x, and a weight [out, in], as float32 values that the cast leaves as they are."""
    x = fb.quantize(normal_values(rows, shape[1]), operands)
    return x, fb.quantize(weights(*shape, 1), operands)


def few_rows(
    rows: int,
    operands: str,
    accumulate: str = "fp32",
    *,
    shape: tuple[int, int] = (HIDDEN, WIDTH),
    layout: str = "out-in",
) -> Contest:
    """Our time includes casting the float32 weight."""
    x, w = operands_of(rows, operands, shape)
    a, b = {"out-in": (x, w.T), "in-out": (x, w.T.copy()), "vector": (w, x[0])}[layout]
    return Contest(
        ours=lambda: fb.matmul(a, b, operands=operands, accumulate=accumulate),
        peers={OPENBLAS: lambda: a @ b},
        check=partial(check_close, 1e-5),
        multiply_adds=rows * w.size,
    )


def stored_weight(fmt: str) -> Contest:
    """Each side has the weight in this format already."""
    x, w = operands_of(1, fmt, (HIDDEN, WIDTH))
    peers: dict[str, Run] = {}
    if fmt == "q8_0":
        ours = partial(fb.matmul, x, fb.block_quantize(w, fmt).T, operands=fmt)
    else:
        a, b, peers = narrow_peers(x, w, fmt)
        ours = partial(fb.matmul, a, b, operands=fmt)
    if GGML and fmt != "e4m3fn":
        peers["ggml"] = ggml_product(x, w, fmt)
    return Contest(
        ours=ours,
        peers={OPENBLAS: lambda: x @ w.T, **peers},
        check=lambda ours, theirs, peer: check_close(
            2**-8 if peer == "PyTorch bf16" else 1e-5, ours, theirs, peer
        ),
        multiply_adds=w.size,
        differences=[*NARROW_DIFFERENCES, GGML_DIFFERENCE],
    )


def generation() -> Contest:
    import torch
    from transformers import AutoModelForCausalLM

    import fewbits.torch

    plain = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    # The same weights, so that neither side has better pages of memory.
    ours = copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})
    run = fewbits.torch.emulate(ours, operands=FP8)
    ids = tokens_for(SMOL, PROMPT)
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    def generate(model: Any) -> Any:
        return model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **lengths)

    def check(tokens: Any, theirs: Any, peer: str) -> None:
        """The texts may part at a close choice, so ours must be likely under the float32 model."""
        assert tokens.shape == theirs.shape == (1, PROMPT + NEW_TOKENS)
        assert run.coverage > 0.95
        with torch.no_grad():
            best = plain(tokens).logits[0, PROMPT - 1 : -1].topk(3).indices
        share = np.mean((best == tokens[0, PROMPT:, None]).any(-1).numpy())
        assert share > 0.8, f"only {share:.0%} of the tokens are among the first three of {peer}"

    return Contest(partial(generate, ours), {"the float32 model": partial(generate, plain)}, check)


def jobs() -> Iterator[Job]:
    for name, contest, target in [
        ("One row, bf16", partial(few_rows, 1, "bf16"), 0.6),
        ("One row, bf16, weight times vector", partial(few_rows, 1, "bf16", layout="vector"), 0.6),
        ("One row, bf16, weight [in, out]", partial(few_rows, 1, "bf16", layout="in-out"), None),
        ("One row, bf16, 4096 inputs", partial(few_rows, 1, "bf16", shape=(HIDDEN, 4096)), None),
        (f"One row, {FP8}", partial(few_rows, 1, FP8), None),
        ("One row, mxfp8", partial(few_rows, 1, "mxfp8-e4m3"), None),
        ("One row, bf16, h100", partial(few_rows, 1, "bf16", "h100"), 0.3),
        ("Eight rows, bf16", partial(few_rows, 8, "bf16"), None),
    ]:
        yield Job(name, contest, target)
    for fmt in ("bf16", "e4m3fn", "q8_0"):
        yield Job(f"One row, weight stored as {fmt}", partial(stored_weight, fmt))
    yield Job(f"Generating {NEW_TOKENS} tokens, SmolLM2-135M in FP8", generation, 0.8)
