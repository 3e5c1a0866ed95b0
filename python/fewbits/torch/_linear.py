"""A linear layer with an arithmetic of its own."""

import dataclasses
from typing import Any

import torch

from fewbits._types import NumberType
from fewbits.torch._arithmetic import Arithmetic, OperandTypes
from fewbits.torch._history import largest_in, with_scale_for
from fewbits.torch._layer import Layer, layer_of
from fewbits.torch._matmul import multiply
from fewbits.torch._recipe import OPERANDS


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, computed with the given number types and accumulator."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        operands: OperandTypes = "fp32",
        accumulate: str = "fp32",
        output: "NumberType | None" = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._arithmetic = Arithmetic.of(operands, accumulate, output).checked()
        self.register_forward_pre_hook(_stay_unfused)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if _under_emulate(self) is not None:
            return super().forward(input)
        return multiply(self._arithmetic, input, self.weight.T, self.bias)

    def extra_repr(self) -> str:
        settings = [f"{name}={value!r}" for name, value in vars(self._arithmetic).items()]
        return ", ".join([super().extra_repr(), *settings])


def _stay_unfused(layer: torch.nn.Module, inputs: object) -> None:
    """PyTorch's fused transformer kernels bypass a layer's `forward`, unless it has a hook."""


def _under_emulate(module: torch.nn.Module) -> Layer | None:
    layer = layer_of(module)
    return layer if layer and layer.arithmetic and "weight" not in layer.skipped else None


def arithmetic_of(module: torch.nn.Module) -> Arithmetic | None:
    """How the forward products with this module's own weights are computed. None is PyTorch's way.

    Under delayed scaling, a module with one weight gives the scales of its next call.
    """
    layer = _under_emulate(module)
    if layer is None or layer.arithmetic is None:
        return module._arithmetic if isinstance(module, Linear) else None
    if len(layer.history_keys) != 1:
        return layer.arithmetic
    (key,) = layer.history_keys
    x, w = (
        with_scale_for(text, largest_in(layer.run.history, key, operand))
        for text, operand in zip(layer.arithmetic.operands, OPERANDS["forward"], strict=True)
    )
    return dataclasses.replace(layer.arithmetic, operands=(x, w))
