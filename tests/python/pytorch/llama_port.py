"""Llama as an inference engine would write it: other names, fused projections, no batch axis."""

import torch
from torch import nn
from torch.nn import functional


def linear(*weights):
    layer = nn.Linear(1, 1, bias=False)
    layer.weight = nn.Parameter(torch.cat(weights).detach().clone())
    return layer


class Norm(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.gain = nn.Parameter(source.weight.detach().clone())
        self.eps = source.variance_epsilon

    def forward(self, x):
        return functional.rms_norm(x, x.shape[-1:], self.gain, self.eps)


class Mixer(nn.Module):
    """With `interleaved`, queries and keys have their RoPE pairs side by side, as Meta's have."""

    def __init__(self, source, interleaved):
        super().__init__()
        self.width, self.interleaved = source.head_dim, interleaved
        self.base, self.scale = source.config.rope_parameters["rope_theta"], source.scaling
        self.is_causal = True
        q, k, v = (x.weight for x in (source.q_proj, source.k_proj, source.v_proj))
        if interleaved:
            q, k = (x.unflatten(0, (-1, 2, self.width // 2)).transpose(1, 2) for x in (q, k))
            q, k = q.flatten(0, 2), k.flatten(0, 2)
        self.sizes = [len(q), len(k), len(v)]
        self.wqkv, self.wo = linear(q, k, v), linear(source.o_proj.weight)

    def rotated(self, x):
        rates = self.base ** (-torch.arange(0, self.width, 2) / self.width)
        angles = torch.arange(x.shape[1])[:, None] * rates
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaved else x.chunk(2, -1)
        halves = a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()
        return torch.cat(halves, -1).to(x.dtype)

    def forward(self, x):
        parts = self.wqkv(x).split(self.sizes, -1)
        q, k, v = (part.unflatten(-1, (-1, self.width)).transpose(0, 1) for part in parts)
        mixed = functional.scaled_dot_product_attention(
            *(self.rotated(q), self.rotated(k), v),
            is_causal=self.is_causal,
            scale=self.scale,
            enable_gqa=True,
        )
        return self.wo(mixed.transpose(0, 1).flatten(1))


class Feed(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.w13 = linear(source.gate_proj.weight, source.up_proj.weight)
        self.w2 = linear(source.down_proj.weight)
        self.activation = functional.silu

    def forward(self, x):
        gate, up = self.w13(x).chunk(2, -1)
        return self.w2(self.activation(gate) * up)


class Block(nn.Module):
    def __init__(self, source, interleaved):
        super().__init__()
        self.n1, self.n2 = Norm(source.input_layernorm), Norm(source.post_attention_layernorm)
        self.mix, self.feed = Mixer(source.self_attn, interleaved), Feed(source.mlp)

    def forward(self, x):
        x += self.mix(self.n1(x))
        x += self.feed(self.n2(x))
        return x


class Port(nn.Module):
    def __init__(self, source, interleaved=False):
        super().__init__()
        self.tok = nn.Embedding.from_pretrained(source.model.embed_tokens.weight.detach().clone())
        self.blocks = nn.ModuleList(Block(layer, interleaved) for layer in source.model.layers)
        self.last = Norm(source.model.norm)

    def forward(self, ids):
        x = self.tok(ids[0])
        for block in self.blocks:
            x = block(x)
        return self.last(x) @ self.tok.weight.T
