"""Ranks a model's layers by what casting each one alone does to the output."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import nn

from fewbits._core import _fused_name
from fewbits._types import NumberType
from fewbits.torch._arithmetic import OperandTypes
from fewbits.torch._emulate import emulate
from fewbits.torch._layer import Layer, layer_of
from fewbits.torch._weights import own_weights, tensors_in

_Metric: TypeAlias = Callable[[Any, Any], Any]

# Layers of one model differ by a few times as a matter of course.
_OUTLIER_OVER_MEDIAN = 10
_ROWS_SHOWN = 10


class Sensitivity:
    """`damage` maps each layer's name to its damage, the worst first, as measured by `metric`."""

    def __init__(self, damage: Mapping[str, float], metric: str) -> None:
        self.damage = dict(sorted(damage.items(), key=lambda item: -item[1]))
        self.metric = metric

    @property
    def skip(self) -> list[str]:
        """The layers that do over 10 times the median damage, for `export` and `emulate`.

        Those that vLLM fuses with one of them follow, since it needs all or none quantised.
        """
        limit = _OUTLIER_OVER_MEDIAN * statistics.median_low(self.damage.values())
        worst = [name for name, value in self.damage.items() if value > limit or value == math.inf]
        fused = {name: _fused_name(f"{name}.weight") or name for name in self.damage}
        chosen = {fused[name] for name in worst}
        return [name for name in self.damage if fused[name] in chosen]

    def worst(self, count: int) -> list[str]:
        """A skip list of that many layers."""
        if count < 0:
            raise ValueError(f"count must not be negative, but is {count}")
        return list(self.damage)[:count]

    def to_dict(self) -> dict[str, Any]:
        return {"metric": self.metric, "damage": dict(self.damage), "skip": self.skip}

    def __repr__(self) -> str:
        rows = {name: self.damage[name] for name in self.worst(_ROWS_SHOWN)}
        rows[f"median of {len(self.damage)}"] = statistics.median_low(self.damage.values())
        width = max(map(len, rows))
        lines = [f"{name:<{width}}  {value:.3g}" for name, value in rows.items()]
        return "\n".join([f"{'layer':<{width}}  {self.metric}", *lines])


def _logits(output: Any) -> Any:
    if isinstance(output, Mapping):
        return output.get("logits")
    return getattr(output, "logits", None)


def _floats(output: Any) -> list[torch.Tensor]:
    values = list(output.values()) if isinstance(output, Mapping) else [output]
    found = [tensor for tensor in tensors_in(values) if tensor.is_floating_point()]
    if not found:
        raise ValueError("the model's output has no floating-point tensor; give a metric")
    return found


def _kl_from(reference: Any, mask: Any) -> Callable[[Any], torch.Tensor]:
    """The mean divergence of the distributions along the last axis, without the padding."""

    def log_chances(output: Any) -> torch.Tensor:
        logits = _floats(output)[0] if _logits(output) is None else _logits(output)
        if isinstance(mask, torch.Tensor) and mask.shape == logits.shape[:-1]:
            logits = logits[mask.bool()]
        return torch.log_softmax(logits.double(), -1)

    expected = log_chances(reference)
    chances = expected.exp()

    def divergence(output: Any) -> torch.Tensor:
        terms = torch.where(chances == 0, 0, chances * (expected - log_chances(output)))
        return terms.sum(-1).mean().clamp(min=0)

    return divergence


def _relative_squared_error(output: Any, reference: Any) -> float:
    error = size = 0.0
    for got, wanted in zip(_floats(output), _floats(reference), strict=True):
        error += float(torch.where(got == wanted, 0, got.double() - wanted).square().sum())
        size += float(wanted[wanted.isfinite()].double().square().sum())
    return error / (size or 1)


def _measure(
    metric: "str | _Metric | None", reference: Any, mask: Any
) -> tuple[str, Callable[[Any], Any]]:
    if metric is None:
        logits = _logits(reference)
        metric = "kl" if isinstance(logits, torch.Tensor) and logits.shape[-1] > 1 else "mse"
    if metric == "kl":
        return "kl", _kl_from(reference, mask)
    function = _relative_squared_error if metric == "mse" else metric
    if isinstance(function, str):
        raise ValueError(f"metric must be 'kl', 'mse' or a function, not {metric!r}")
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "metric")
    return name, lambda output: function(output, reference)


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Dropout would drown the damage, and batch norms would learn from it."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _by_pattern(model: nn.Module) -> dict[str, list[Layer]]:
    """The layers that were multiplied, under the skip pattern that selects them."""
    groups: dict[str, list[Layer]] = {}
    for module in model.modules():
        layer = layer_of(module)
        if layer is not None and layer.arithmetic is not None:
            groups.setdefault(layer.name, []).append(layer)
    groups = {name: group for name, group in groups.items() if any(x.was_multiplied for x in group)}
    if "" in groups:  # The model itself has no name, but its largest weight has.
        groups[max(own_weights(model), key=lambda named: named[1].numel())[0]] = groups.pop("")
    return groups


def sensitivity(
    model: nn.Module,
    *inputs: Any,
    operands: OperandTypes,
    accumulate: str = "fp32",
    output: "NumberType | None" = None,
    skip: str | Iterable[str] = (),
    metric: "str | _Metric | None" = None,
    **keywords: Any,
) -> Sensitivity:
    """Run `model(*inputs, **keywords)` once for each layer, with that layer alone emulated.

    The arithmetic and `skip` are as for `emulate`; `operands=("fp32", type)` casts only weights, as
    `export` does. The damage is the KL divergence if the output has `logits`, and otherwise the
    relative squared error. `metric` may be "kl", "mse" or a function of the output and the model's
    own. The model is left as it was.
    """
    model = getattr(model, "_orig_mod", model)  # What torch.compile wraps.
    if any(layer_of(module) for module in model.modules()):
        raise ValueError("the model is emulated already; undo that first")
    arithmetic = {"operands": operands, "accumulate": accumulate, "output": output}
    with _evaluating(model), emulate(model, skip=skip, **arithmetic):  # type: ignore[arg-type]
        model(*inputs, **keywords)
        groups = _by_pattern(model)
        if not groups:
            raise ValueError("these inputs reach no product with a weight")
        chosen = {layer: layer.arithmetic for group in groups.values() for layer in group}

        def run(emulated: list[Layer]) -> Any:
            for layer, own in chosen.items():
                layer.arithmetic = own if layer in emulated else None
            return model(*inputs, **keywords)

        name, measure = _measure(metric, run([]), keywords.get("attention_mask"))
        if math.isnan(measure(run([]))):
            raise ValueError("the model's own output holds NaN, so no damage can be measured")
        damage = {pattern: float(measure(run(group))) for pattern, group in groups.items()}
    return Sensitivity({k: math.inf if math.isnan(v) else v for k, v in damage.items()}, name)
