"""Seeded random chains of layers, with a healthy kernel for each. PyTorch computes every value."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


class Choices(random.Random):
    """The data, and what a kernel's author is free to choose."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.type = self.choices(list(TYPES), [5, 4, 1])[0]
        self.dtype = TYPES[self.type]
        self.rounds = self.choice([0, 0.5, 1])
        self.values = torch.Generator().manual_seed(seed)

    def normal(self, *shape: int, sd: float = 1, mean: float = 0) -> Tensor:
        return (torch.randn(shape, generator=self.values) * sd + mean).to(self.dtype)

    def width(self) -> int:
        return self.choice([8, 16, 32, 64, 128, 2 * self.randint(2, 100)])

    def kept(self, x: Tensor) -> Tensor:
        """An intermediate, which a fused kernel need not round."""
        return x.to(self.dtype).float() if self.random() < self.rounds else x

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """With k in any order, and in any number of parts."""
        order = list(range(a.shape[-1]))
        ways: list[Callable[[list[int]], None]] = [self.shuffle, list.reverse, list.sort]
        self.choice(ways)(order)
        parts = torch.tensor(order).chunk(self.choice([1, 2, 7]))
        return sum(a[..., k] @ b[..., k, :] for k in parts)


@dataclass
class Layer:
    keys: dict[str, Any]  # As in a case file.
    plain: Callable[..., Tensor]  # PyTorch's own kernel, in the tensors' type.
    tensors: list[Tensor] = field(default_factory=list)
    by_hand: Callable[..., Tensor] | None = None  # Another way, in float32.
    skip: int | None = None  # The earlier value that is its second input.


def linear(pick: Choices, shapes: list[torch.Size]) -> Layer:
    k, n = shapes[-1][-1], pick.width()
    tensors = [pick.normal(n, k, sd=k**-0.5), pick.normal(n, sd=0.3)][: pick.randint(1, 2)]

    def by_hand(x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
        return sum(bias, pick.kept(pick.product(pick.kept(x), w.T)))

    keys = {"op": "matmul", "transpose_b": True, "operands": pick.type}
    return Layer(keys, F.linear, tensors, by_hand)


def activation(pick: Choices, shapes: list[torch.Size]) -> Layer:
    forms = {
        "gelu": (F.gelu, lambda x: x * 0.5 * (1 + torch.erf(x * 0.5**0.5))),
        "gelu-tanh": (lambda x: F.gelu(x, approximate="tanh"), None),
        "silu": (F.silu, lambda x: x / (1 + torch.exp2(-x * math.log2(math.e)))),
        "relu": (F.relu, None),
        "tanh": (torch.tanh, None),
        "sigmoid": (torch.sigmoid, None),
    }
    op = pick.choice(list(forms))
    return Layer({"op": op}, forms[op][0], [], forms[op][1])


def combination(pick: Choices, shapes: list[torch.Size]) -> Layer:
    op = pick.choice(["add", "mul", "sub", "maximum"])
    earlier = [i for i, shape in enumerate(shapes[:-1]) if shape == shapes[-1]]
    if earlier and op in ("add", "mul"):
        return Layer({"op": op}, getattr(torch, op), skip=pick.choice(earlier))
    other = pick.normal(*shapes[-1][pick.choice([0, -1]) :], mean=pick.choice([0, 1]))
    return Layer({"op": op}, getattr(torch, op), [other])


def norm(pick: Choices, shapes: list[torch.Size]) -> Layer:
    width, eps, centres = shapes[-1][-1], pick.choice([1e-5, 1e-6]), pick.random() < 0.5
    function = F.layer_norm if centres else F.rms_norm

    def by_hand(x: Tensor, weight: Tensor) -> Tensor:
        x = x - x.mean(-1, keepdim=True) if centres else x
        return (
            pick.kept(x / (x.square().flip(-1).sum(-1, keepdim=True) / width + eps).sqrt()) * weight
        )

    return Layer(
        {"op": "layer-norm" if centres else "rms-norm", "eps": eps},
        lambda x, weight: function(x, (width,), weight, eps=eps),
        [pick.normal(width, sd=0.2, mean=1)],
        by_hand,
    )


def softmax(pick: Choices, shapes: list[torch.Size]) -> Layer:
    def by_hand(x: Tensor) -> Tensor:
        powers = pick.kept(torch.exp2((x - x.amax(-1, keepdim=True)) * math.log2(math.e)))
        return powers * powers.sum(-1, keepdim=True).reciprocal()

    return Layer({"op": "softmax"}, lambda x: x.softmax(-1), [], by_hand)


def attention(pick: Choices, shapes: list[torch.Size]) -> Layer:
    heads, queries, depth = shapes[-1]
    causal = pick.random() < 0.5
    keys = queries if causal else pick.randint(2, 90)

    def online(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = pick.product(pick.kept(q * depth**-0.5), k.mT)
        if causal:
            scores = scores.masked_fill(torch.ones(queries, keys).triu(1).bool(), -math.inf)
        top, total, out = torch.tensor(-math.inf), 0, 0
        for block in torch.arange(keys).split(pick.choice([16, 32, 64])):
            before, top = top, torch.maximum(top, scores[..., block].amax(-1, keepdim=True))
            powers, rescale = (scores[..., block] - top).exp(), (before - top).exp()
            total = total * rescale + powers.sum(-1, keepdim=True)
            out = out * rescale + pick.kept(powers) @ v[:, block]
        return out / total

    return Layer(
        {"op": "attention", "causal": causal},
        lambda *qkv: F.scaled_dot_product_attention(*(x[None] for x in qkv), is_causal=causal)[0],
        [pick.normal(heads, keys, depth), pick.normal(heads, keys, depth)],
        online,
    )


def rope(pick: Choices, shapes: list[torch.Size]) -> Layer:
    _, tokens, depth = shapes[-1]

    def turned(x: Tensor) -> Tensor:
        angles = torch.arange(tokens)[:, None] * 10000 ** (torch.arange(0, depth, 2) / -depth)
        (a, b), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    return Layer({"op": "rope"}, turned)


LAYERS = [
    linear,
    linear,
    activation,
    activation,
    combination,
    combination,
    norm,
    softmax,
    attention,
    rope,
]


class Kernel:
    """Up to six layers on [heads, tokens, depth]."""

    def __init__(self, seed: int) -> None:
        self.pick = pick = Choices(seed)
        shape = (pick.randint(1, 3), pick.choice([1, 4, 16, pick.randint(2, 40)]), pick.width())
        self.x = pick.normal(*shape, sd=pick.choice([0.1, 1, 1, 3]), mean=pick.choice([0, 0, 0.5]))
        self.layers: list[Layer] = []
        shapes = [self.x.shape]
        for _ in range(pick.randint(1, 6)):
            self.layers.append(pick.choice(LAYERS)(pick, shapes))
            shapes.append(self.reference(self.x).shape)

    def reference(self, x: Tensor) -> Tensor:
        values = [x]
        for layer in self.layers:
            skipped = [] if layer.skip is None else [values[layer.skip]]
            values.append(layer.plain(values[-1], *skipped, *layer.tensors))
        return values[-1]

    def run(self, spoil: Callable[[int, Tensor], Tensor] = lambda _, x: x) -> Tensor:
        """`spoil(layer, result)` may plant a fault."""
        pick, values = self.pick, [self.x.float()]
        for index, layer in enumerate(self.layers):
            skipped = [] if layer.skip is None else [values[layer.skip]]
            inputs = [values[-1], *skipped, *layer.tensors]
            if pick.random() < 0.3:
                result = layer.plain(*(x.to(pick.dtype) for x in inputs))
            else:
                result = (layer.by_hand or layer.plain)(*(x.float() for x in inputs))
            values.append(pick.kept(spoil(index, result.float())))
        return values[-1].to(pick.dtype)

    def case(self, actual: Tensor) -> dict[str, Any]:
        tensors, stages = {"v0": self.x}, []
        for index, layer in enumerate(self.layers):
            own = {f"t{index}.{i}": tensor for i, tensor in enumerate(layer.tensors)}
            tensors |= own
            inputs = [f"v{index}", *([] if layer.skip is None else [f"v{layer.skip}"]), *own]
            keys = {"name": f"v{index + 1}", "inputs": inputs, "output": self.pick.type}
            stages.append(keys | layer.keys)
        stages[-1]["actual"] = actual
        return {"tensors": tensors, "stage": stages}

    def __str__(self) -> str:
        ops = ", ".join(layer.keys["op"] for layer in self.layers)
        return f"{self.pick.type} {list(self.x.shape)}: {ops}"
