"""Train a small transformer with each recipe, and plot the loss curves.

It learns the bytes of the Python reference that comes with the interpreter. Every run starts from
the same weights and sees the same batches. Two more runs keep their weights in bfloat16: rounded to
nearest, a small update is lost, while stochastic rounding keeps it on average.
"""

import argparse
import contextlib
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

import fewbits.torch

WIDTH, CONTEXT, BATCH = 64, 32, 16
TEXT = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode()))
# Without scales, gradients fall below E4M3's smallest value.
UNSCALED = fewbits.torch.Recipe(forward="e4m3fn", dgrad="e4m3fn", wgrad="e4m3fn")


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.bytes, self.places = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.bytes(text) + self.places.weight
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return self.head(self.norm(x))


def keep_in(weights: str, optimiser: torch.optim.Optimizer) -> None:
    """Makes an optimiser without a master copy: each step ends by rounding the weights."""

    def round_weights(*_: object) -> None:
        for group in optimiser.param_groups:
            for weight in group["params"]:
                weight.data.copy_(fewbits.torch.quantize(weight.data, weights))

    optimiser.register_step_post_hook(round_weights)


def train(
    steps: int, recipe: fewbits.torch.Recipe | None, weights: str
) -> tuple[list[float], fewbits.torch.Report]:
    torch.manual_seed(0)
    model, losses = Transformer(), []
    starts = torch.randint(len(TEXT) - CONTEXT, (steps, BATCH, 1))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    keep_in(weights, optimiser)
    # As in published recipes, the last layer keeps its precision.
    run = fewbits.torch.emulate(model, recipe=recipe, skip="head") if recipe else None
    with run or contextlib.nullcontext():
        for start in starts:
            text = TEXT[start + torch.arange(CONTEXT + 1)]
            loss = nn.functional.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    return losses, run.report() if run else fewbits.torch.Report(())


def plot(curves: dict[str, list[float]], window: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5), layout="constrained")
    whole, excess = figure.subplots(1, 2)
    means = {name: torch.tensor(c).unfold(0, window, 1).mean(1) for name, c in curves.items()}
    for i, (name, mean) in enumerate(means.items()):
        steps, style = range(window, window + len(mean)), "-" if i < 10 else "--"
        whole.plot(steps, mean, style, label=name)
        excess.plot(steps, mean - means["float32"], style)
    whole.set(xlabel="step", ylabel=f"loss, mean of {window} steps")
    excess.set(xlabel="step", ylabel="loss minus float32's")
    excess.set_yscale("symlog", linthresh=0.01)
    whole.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", type=Path, default=Path("recipes.png"))
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    runs = {
        "float32": (None, "fp32"),
        **{name: (recipe, "fp32") for name, recipe in fewbits.torch.RECIPES.items()},
        "unscaled E4M3": (UNSCALED, "fp32"),
        "bf16 weights, nearest": (None, "bf16"),
        "bf16 weights, stochastic": (None, "bf16,rounding=stochastic"),
    }
    curves, reports, window = {}, {}, max(options.steps // 10, 1)
    for name, settings in runs.items():
        curves[name], reports[name] = train(options.steps, *settings)
        print(f"{name:<26}{sum(curves[name][-window:]) / window:.3f}", flush=True)
    print(f"\nWhere unscaled E4M3 loses most:\n{reports['unscaled E4M3'].worst()}")
    plot(curves, window, options.plot)
    print(f"\nThe curves are in {options.plot}.")


if __name__ == "__main__":
    main()
