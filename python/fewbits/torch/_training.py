"""A product whose gradients are products too, each with operands cast along its own k."""

import dataclasses
import functools
import math
from typing import Any

import torch

import fewbits as fb
from fewbits._core import _type_traits
from fewbits.torch._casts import cast_as_it_lies, rotated
from fewbits.torch._history import History, advance, largest_in, with_scale_for
from fewbits.torch._matmul import with_matrix_axes
from fewbits.torch._number_types import (
    arithmetic_dtype,
    draw_seeds,
    format_of,
    is_stochastic,
    rotates,
    seeded,
    without_rotation,
)
from fewbits.torch._operators import for_each_sample
from fewbits.torch._recipe import OPERANDS, Training
from fewbits.torch._report import Damage, Losses, damage_of
from fewbits.torch._run import Run, checkpointing

# A product has seeds for two operands, an accumulator and an output.
_SETTINGS = 4


@dataclasses.dataclass
class _Call:
    """One forward product, and the products of its gradients."""

    run: Run
    training: Training
    name: str
    # Of the weight, in the history.
    key: str
    history: History
    advances_history: bool
    is_reported: bool
    # For each operand, the largest magnitude of earlier steps. Both of its casts share the scale.
    largest: dict[str, float] = dataclasses.field(default_factory=dict)
    # By operand and type, of the casts that the operand's other product would only repeat.
    damage: dict[tuple[str, str], Damage] = dataclasses.field(default_factory=dict)

    def backward(self) -> "_Call":
        """Each backward pass is a step for its gradient, and is never a recomputation."""
        return _Call(
            *(self.run, self.training, self.name, self.key, self.run.history, True, True),
            largest=dict(self.largest),
            damage=dict(self.damage),
        )

    def compute(
        self, product: str, a: torch.Tensor, b: torch.Tensor, bias: Any, draws: Any, dtype: Any
    ) -> torch.Tensor:
        arithmetic = self.training.products[product]
        output = arithmetic.output or format_of(dtype)
        *texts, accumulate, output = seeded(
            [*arithmetic.operands, arithmetic.accumulate, output], draws
        )
        operands, spoiled = [], []
        for side, (values, axis) in enumerate(((a, -1), (b, -2))):
            operand = OPERANDS[product][side]
            text = self._with_delayed_scale(texts[side], operand, values)
            values = rotated(values, axis) if rotates(text) else values
            text = without_rotation(text)
            if text == "fp32":
                operands.append(values)
                continue
            losses = self._losses(product, operand, arithmetic.operands[side])
            is_finite = _is_finite(values)
            losses.casts += 1
            losses.non_finite += not is_finite
            limit = _hidden_limit(arithmetic.operands[side]) if operand == "g" else math.inf
            if product != "forward" and (not is_finite or limit < math.inf):
                # Some casts would make these values finite, and others refuse them.
                spoiled.append(~(values.isfinite() & (values.abs() <= limit)).all(axis, True))
                values = values.nan_to_num(0, 0, 0)
            cast, *as_they_lie = cast_as_it_lies(values, text, axis)
            operands.append(cast)
            if is_finite and self.is_reported:
                key = operand, arithmetic.operands[side]
                damage = self.damage.get(key) or damage_of(*as_they_lie)
                losses.add(damage, values.numel())
                if _is_alike_along_both_axes(key[1]):
                    self.damage[key] = damage
        sums = fb.matmul(*operands, bias=bias, accumulate=accumulate, output=output)
        result = torch.as_tensor(sums, device=a.device).to(dtype)
        for lines in spoiled:
            result.masked_fill_(lines, math.nan)
        return result

    def _losses(self, product: str, operand: str, text: str) -> Losses:
        if not self.is_reported:
            return Losses()
        return self.run.losses.setdefault((self.name, product, operand, text), Losses())

    def _with_delayed_scale(self, text: str, operand: str, values: torch.Tensor) -> str:
        if not self.training.history:
            return text
        if operand not in self.largest:
            self.largest[operand] = largest_in(self.history, self.key, operand)
            if self.advances_history:
                advance(self.history, self.key, operand, values, self.training.history)
        return with_scale_for(text, self.largest[operand])


def _is_finite(values: torch.Tensor) -> bool:
    """A sum is quicker than a test of each value, but may overflow."""
    return bool(values.sum().isfinite() or values.isfinite().all())


@functools.cache
def _is_alike_along_both_axes(text: str) -> bool:
    """Whether a matrix and its transpose get the same values: with one scale, or square tiles."""
    if rotates(text) or is_stochastic(text):
        return False
    block = _type_traits(text)[0]
    return not block or block == [block[0]] * 2


@functools.cache
def _hidden_limit(text: str) -> float:
    """The largest value of a type that is to show an overflow, but has neither Inf nor NaN."""
    text = without_rotation(text)
    block, has_tensor_scale, *_ = _type_traits(text)
    if block or has_tensor_scale or ",overflow=ieee" not in text:
        return math.inf
    largest = float(fb.quantize(math.inf, text))
    return largest if math.isfinite(largest) else math.inf


class _CastProduct(torch.autograd.Function):
    """Of operands with at least two axes. `draws` has a row for each product."""

    @staticmethod
    def forward(
        a: torch.Tensor,
        b: torch.Tensor,
        bias: Any,
        draws: Any,
        call: _Call,
        product: str,
        dtype: Any,
    ) -> torch.Tensor:
        own_draws = None if draws is None else draws[list(OPERANDS).index(product)]
        bias = None if bias is None else bias.detach()
        return call.compute(product, a.detach(), b.detach(), bias, own_draws, dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
        a, b, bias, draws, ctx.call, ctx.product, _ = inputs
        ctx.save_for_backward(a, b, draws)
        ctx.bias_shape = None if bias is None else bias.shape

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b, draws = ctx.saved_tensors
        call = ctx.call.backward()

        def gradient(product: str, left: Any, right: Any, of: torch.Tensor) -> torch.Tensor:
            if ctx.product != "forward":  # No recipe says how to cast a second derivative.
                with torch.autocast(grad.device.type, enabled=False):
                    return left.float() @ right.float()
            # What is still to be summed over a batch is rounded afterwards.
            dtype = arithmetic_dtype(of) if of.shape[:-2] == grad.shape[:-2] else torch.float32
            return _CastProduct.apply(left, right, None, draws, call, product, dtype)

        of_a = of_b = of_bias = None
        if ctx.needs_input_grad[0]:
            of_a = gradient("dgrad", grad, b.mT, a).sum_to_size(a.shape)
        if ctx.needs_input_grad[1]:
            of_b = gradient("wgrad", grad.mT, a, b).mT.sum_to_size(b.shape)
        if ctx.bias_shape is not None and ctx.needs_input_grad[2]:
            of_bias = grad.float().sum_to_size(ctx.bias_shape)
        return of_a, of_b, of_bias, None, None, None, None

    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> tuple[torch.Tensor, int]:
        return for_each_sample(_CastProduct.apply, info, axes, *arguments)


def multiply_by_recipe(
    run: Run, training: Training, name: str, key: str, x: torch.Tensor, w: torch.Tensor, bias: Any
) -> torch.Tensor:
    """x @ w + bias. `name` is the layer's in the report, and `key` the weight's in the history."""
    replayed = checkpointing.replayed
    call = _Call(
        *(run, training, name, key),
        history=run.history if replayed is None else replayed.get(run, {}),
        advances_history=torch.is_grad_enabled() or checkpointing.hides_gradients,
        is_reported=replayed is None,
    )
    # All are drawn now, where checkpointing restores the generator.
    draws = None
    if any(is_stochastic(text) for each in training.products.values() for text in each.settings(x)):
        draws = draw_seeds(len(OPERANDS) * _SETTINGS).view(len(OPERANDS), _SETTINGS)
    dtype = training.products["forward"].result_dtype(x)

    def of_matrices(a: torch.Tensor, b: torch.Tensor, bias: Any) -> torch.Tensor:
        if b.ndim > 2 or a.ndim == 2:
            return _CastProduct.apply(a, b, bias, draws, call, "forward", dtype)
        # The k of the weight's gradient runs over all rows of the batch.
        shape = (*a.shape[:-1], b.shape[-1])
        if bias is not None and bias.ndim > 1:
            bias = bias.expand(shape).flatten(0, -2)
        return of_matrices(a.flatten(0, -2), b, bias).view(shape)

    return with_matrix_axes(of_matrices, x, w, bias)
