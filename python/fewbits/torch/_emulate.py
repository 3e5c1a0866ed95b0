"""Puts a whole model under an arithmetic, and takes it out again."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import nn

from fewbits._types import NumberType
from fewbits.torch._arithmetic import Arithmetic, OperandTypes, pair_of
from fewbits.torch._checkpoint import follow_checkpoints
from fewbits.torch._layer import ATTRIBUTE, Layer, layer_of
from fewbits.torch._methods import Method, method_names
from fewbits.torch._patterns import selects
from fewbits.torch._recipe import OPERANDS, Recipe, Training, recipe_of
from fewbits.torch._report import Report
from fewbits.torch._run import Run, live_runs
from fewbits.torch._weights import own_weights

_LAYER_TYPES = (
    *(nn.Linear, nn.Bilinear, nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def _is_known_layer(module: nn.Module) -> bool:
    kind = type(module)
    is_conv1d = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
    return is_conv1d or isinstance(module, _LAYER_TYPES)


class Emulation:
    """What `emulate` did to a model. As a context manager, it is undone on leaving."""

    def __init__(self, layers: dict[nn.Module, Layer], run: Run) -> None:
        self._layers, self._run = layers, run
        # Each module, the name of an attribute, our value and the one before.
        self._changes: list[tuple[nn.Module, str, Any, Any]] = []
        follow_checkpoints()
        live_runs.add(run)
        for module, layer in layers.items():
            if layer_of(module) is None:
                for name in method_names(type(module)):
                    if callable(vars(module).get(name, callable)):
                        self._set(module, name, Method(module, name))
            elif layer.arithmetic is None:
                continue  # It keeps the arithmetic of an earlier emulation.
            self._set(module, ATTRIBUTE, layer)

    def _set(self, module: nn.Module, name: str, value: Any) -> None:
        self._changes.append((module, name, value, vars(module).get(name)))
        vars(module)[name] = value

    @property
    def layers(self) -> list[str]:
        """The names of the layers that are emulated. A module that is not of a usual type, such
        as fused experts, joins them once its weights have been multiplied."""
        names = [
            layer.name
            for module, layer in self._layers.items()
            if layer.was_multiplied
            or (_is_known_layer(module) and layer.arithmetic and "weight" not in layer.skipped)
        ]
        return list(dict.fromkeys(names))

    @property
    def coverage(self) -> float:
        """The share of the forward passes' multiply-adds so far that were emulated."""
        return self._run.tally.share()

    def report(self, *, reset: bool = False) -> Report:
        """What the recipe's casts have lost so far. With `reset`, the next report begins here."""
        if not self._run.has_recipe:
            raise ValueError("only the casts of a recipe are measured; give emulate a recipe")
        losses = self._run.losses
        places = {name: i for i, name in enumerate(dict.fromkeys(key[0] for key in losses))}
        keys = sorted(losses, key=lambda key: (places[key[0]], list(OPERANDS).index(key[1])))
        report = Report(tuple(losses[key].row(*key) for key in keys))
        if reset:
            losses.clear()
        return report

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The history of delayed scaling: each operand's largest magnitudes, oldest first."""
        return {
            key: torch.tensor(steps, dtype=torch.float32, device="cpu")
            for key, steps in self._run.history.items()
        }

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Continue from the history of an earlier emulation of this model."""
        length = self._run.training.history if self._run.training else 0
        if state and not length:
            raise ValueError("this emulation has no delayed scaling, so it takes no history")
        layers = {layer.name: layer for layer in reversed(self._layers.values())}
        history, weights = {}, []
        for key, steps in state.items():
            weight, _, operand = key.rpartition(":")
            layer = layers.get(weight.rpartition(".")[0])
            if layer is None or operand not in ("x", "w", "g"):
                raise ValueError(f"the history's {key!r} is of no layer of this model")
            if steps.ndim != 1 or not (steps.isfinite() & (steps >= 0)).all():
                raise ValueError(f"the history's {key!r} is no list of finite magnitudes")
            history[key] = tuple(steps[-length:].tolist())
            weights.append((layer, weight))
        self._run.history = history
        for layer, weight in weights:
            layer.history_keys.add(weight)

    def undo(self) -> None:
        """Give the model its own arithmetic back."""
        for module, name, ours, _ in self._changes:
            if vars(module).get(name) is not ours:
                raise RuntimeError(
                    f"{self._layers[module].describe()} was emulated again or patched since; "
                    "undo that first"
                )
        live_runs.discard(self._run)
        while self._changes:
            module, name, _, before = self._changes.pop()
            if before is None:
                del vars(module)[name]
            else:
                vars(module)[name] = before

    def __enter__(self) -> "Emulation":
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()


def _selected(model: nn.Module, patterns: list[str]) -> set[tuple[nn.Module, str | None]]:
    """The modules, each with None, and the weights, each as its module and its own name."""
    named: dict[str, tuple[nn.Module, str | None]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        named[name] = module, None
        # A parametrized weight has the name that it had before.
        for key in [*dict(own_weights(module)), *getattr(module, "parametrizations", ())]:
            named[f"{name}.{key}" if name else key] = module, key
    chosen = set()
    for pattern in patterns:
        found = {target for name, target in named.items() if selects(pattern, name)}
        if not found:
            nearest = ", ".join(map(repr, difflib.get_close_matches(pattern, named, cutoff=0.3)))
            raise ValueError(
                f"the skip pattern {pattern!r} matches no module or weight of the model"
                + (nearest and f"; the nearest names are {nearest}")
            )
        chosen |= found
    return chosen


def _plan(
    model: nn.Module, arithmetic: Arithmetic, patterns: list[str], run: Run
) -> dict[nn.Module, Layer]:
    skipped = _selected(model, patterns)
    keys: dict[nn.Module, tuple[str, ...]] = {}
    for module, key in skipped:
        if key is not None:
            keys[module] = (*keys.get(module, ()), key)
    layers: dict[nn.Module, Layer] = {}
    hidden: set[nn.Module] = set()
    for name, module in model.named_modules():
        if module in hidden:
            continue
        own = None if (module, None) in skipped else arithmetic
        layer = Layer(name, own, keys.get(module, ()), run)
        if isinstance(module, torch.jit.ScriptModule):
            if own and any(weight.ndim > 1 for weight in module.parameters(recurse=False)):
                raise ValueError(
                    f"emulate cannot reach into {layer.describe()}, which is TorchScript; use the "
                    "original module, or name it in skip"
                )
            continue
        layers[module] = layer
        if nn.utils.parametrize.is_parametrized(module):
            hidden.update(module.parametrizations.modules())
            for key, steps in module.parametrizations.items():
                layers[steps] = Layer(name, own, (key,) * (key in layer.skipped), run)
    return layers


def _attention_of(
    attention: "OperandTypes | Recipe", is_training: bool, accumulate: Any
) -> Training | Arithmetic:
    try:
        if not isinstance(attention, Recipe):
            a, b = pair_of(attention, "it")
            if not is_training:
                return Arithmetic.of((a, b), accumulate, None).checked()
            attention = Recipe((a, b), (a, b), a)
        if attention.history:
            raise ValueError("delayed scaling is for products with a weight")
        return Training.of(attention, accumulate, None)
    except ValueError as error:
        raise ValueError(f"attention: {error}") from None


def emulate(
    model: nn.Module,
    *,
    operands: "OperandTypes | None" = None,
    recipe: Recipe | str | None = None,
    attention: "OperandTypes | Recipe | None" = None,
    accumulate: str | Sequence[str] = "fp32",
    output: "NumberType | None" = None,
    skip: str | Iterable[str] = (),
) -> Emulation:
    """Compute the model's products with weights in the given arithmetic, until `.undo()`.

    A pair of `operands` is for the activations, then the weights, and gradients pass straight
    through. A `recipe`, or the name of one, casts the products of the backward pass as well.
    `attention` gives types to the products of two activations. Modules and weights that a `skip`
    pattern selects, such as "lm_head" or "*.attn", stay as they are. A product that cannot be
    emulated is an error that names it.
    """
    model = getattr(model, "_orig_mod", model)  # What torch.compile wraps.
    if recipe is not None and operands is not None:
        raise ValueError("a recipe has the types of its operands; leave operands out")
    training = None if recipe is None else Training.of(recipe_of(recipe), accumulate, output)
    if training is not None:
        arithmetic = training.products["forward"]
    elif isinstance(accumulate, list | tuple):
        raise ValueError("only a recipe has three products; give accumulate one accumulator")
    else:
        given = "fp32" if operands is None else operands
        arithmetic = Arithmetic.of(given, cast(str, accumulate), output).checked()
    run = Run(training, None)
    if attention is not None:
        run.attention = _attention_of(attention, training is not None, accumulate)
    layers = _plan(model, arithmetic, [skip] if isinstance(skip, str) else list(skip), run)
    if attention is None and not any(
        layer.arithmetic and key not in layer.skipped
        for module, layer in layers.items()
        for key, _ in own_weights(module)
    ):
        raise ValueError("the model has no torch.nn.Linear, convolution or other weight to emulate")
    return Emulation(layers, run)
