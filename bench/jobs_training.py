"""A training step of the standard layer under each recipe, beside float32 and torchao."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from job import Contest, Job, normal_values
from jobs_mlp import HIDDEN, ROWS, WIDTH, check_close

# How far each recipe's gradient may lie from float32's: a few roundings of its elements.
DISTANCES = {
    **dict.fromkeys(("fp8", "fp8-rowwise", "fp8-delayed", "fp8-blockwise", "mxfp8"), 0.15),
    **dict.fromkeys(("mxfp4", "nvfp4"), 0.45),
}
# A step may take 1.5 times float32's.
TARGET = 1 / 1.5


def torchao_float8(recipe: str, model: Any) -> Any:
    from torchao import float8

    config = dataclasses.replace(float8.Float8LinearConfig.from_recipe_name(recipe), emulate=True)
    return float8.convert_to_float8_training(model, config=config)


def torchao_mxfp8(model: Any) -> Any:
    import torch
    from torchao.prototype.moe_training import mxfp8_linear as mx

    settings = (
        *(*[torch.float8_e4m3fn] * 3, 32, mx.KernelPreference.EMULATED),
        *(mx.MXFP8Dim0CastKernelChoice.TORCH, mx.MXFP8Dim1CastKernelChoice.TORCH),
        *(mx.ScaleCalculationMode.RCEIL, False),
    )
    for layer in model[::2]:
        layer.forward = lambda x, own=layer: mx.mx_mm.apply(x, own.weight, *settings) + own.bias
    return model


TORCHAO: dict[str, Callable[[Any], Any]] = {
    "fp8": partial(torchao_float8, "tensorwise"),
    "fp8-rowwise": partial(torchao_float8, "rowwise"),
    "mxfp8": torchao_mxfp8,
}


def training(recipe: str, rows: int, hidden: int, beside_torchao: bool) -> Contest:
    import torch
    from torch import nn

    import fewbits.torch

    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(WIDTH, hidden), nn.GELU("tanh"), nn.Linear(hidden, WIDTH))
    x, g = (torch.from_numpy(normal_values(rows, WIDTH, seed=seed)) for seed in (0, 1))

    def step(model: Any) -> Any:
        model.zero_grad()
        model(x.detach().requires_grad_()).backward(g)
        return model[0].weight.grad.numpy()

    ours = copy.deepcopy(plain)
    fewbits.torch.emulate(ours, recipe=recipe)
    peer, name = (
        (TORCHAO[recipe](plain), "torchao") if beside_torchao else (plain, "PyTorch float32")
    )
    return Contest(
        ours=partial(step, ours),
        peers={name: partial(step, peer)},
        # A code that falls the other way at a tie in one layer moves some codes of the next.
        check=partial(check_close, 0.01 if beside_torchao else DISTANCES[recipe]),
        multiply_adds=6 * rows * WIDTH * hidden,
    )


def jobs() -> Iterator[Job]:
    for recipe in DISTANCES:
        yield Job(
            f"Training step, {recipe}", partial(training, recipe, ROWS, HIDDEN, False), TARGET
        )
        if recipe in TORCHAO:
            # torchao's MX takes only whole blocks.
            block = 32 if recipe == "mxfp8" else 1
            rows, hidden = (size + -size % block for size in (ROWS, HIDDEN))
            contest = partial(training, recipe, rows, hidden, True)
            yield Job(f"Training step, {recipe}, beside torchao", contest, 1)
