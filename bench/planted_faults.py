"""Plant faults in real models, one at a time, and see where `fewbits.torch.check` places them.

Each runs in an early and in a late layer. Usage: python bench/planted_faults.py [MODEL ...]
"""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from jobs_models import SMOL, tokens_for

import fewbits.torch

Plant = Callable[[Any], object]


def scale(attention: Any) -> None:
    attention.scaling *= 1.1


def epsilon(norm: Any) -> None:
    setattr(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", 1e-2)


def lost_bias(layer: Any) -> None:
    layer.bias.data.zero_()


def transposed(layer: Any) -> None:
    layer.weight.data = layer.weight.data.transpose(-1, -2).contiguous()


def dropped_tail(layer: Any) -> None:
    axis = 1 if isinstance(layer, torch.nn.Conv2d) else -1

    def cut(_: Any, inputs: Any) -> Any:
        x = inputs[0].clone()
        x.narrow(axis, -16, 16).zero_()
        return x

    layer.register_forward_pre_hook(cut)


def quick_gelu(activation: Any) -> None:
    activation.forward = lambda x: x * torch.sigmoid(1.702 * x)


def shifted_mask(attention: Any) -> None:
    """Each query sees one key too many, or in an encoder, none sees the last."""

    def change(_: Any, args: Any, kwargs: Any) -> Any:
        count = (args[0] if args else kwargs["hidden_states"]).shape[1]
        mask = torch.ones(1, 1, count, count, dtype=torch.bool)
        mask = mask.tril(1) if attention.is_causal else mask & (torch.arange(count) < count - 1)
        return args, kwargs | {"attention_mask": mask}

    attention.register_forward_pre_hook(change, with_kwargs=True)


def rope_base(attention: Any) -> None:
    def change(_: Any, args: Any, kwargs: Any) -> Any:
        cos, width = kwargs["position_embeddings"][0], attention.head_dim
        rates = 10000.0 ** (-torch.arange(0, width, 2) / width)
        angles = (torch.arange(cos.shape[1])[:, None] * rates).repeat(1, 1, 2)
        return args, kwargs | {"position_embeddings": (angles.cos().to(cos), angles.sin().to(cos))}

    attention.register_forward_pre_hook(change, with_kwargs=True)


# For each model: its class, an early and a late layer, and the module of each fault in a layer.
MODELS: dict[str, tuple[str, tuple[str, str], dict[Plant, str]]] = {
    SMOL: (
        "AutoModelForCausalLM",
        ("model.layers.1", "model.layers.27"),
        dict.fromkeys([scale, shifted_mask, rope_base], "self_attn")
        | {epsilon: "input_layernorm", transposed: "self_attn.q_proj"}
        | {dropped_tail: "mlp.down_proj", quick_gelu: "mlp.act_fn"},
    ),
    "distilbert/distilgpt2": (
        "AutoModelForCausalLM",
        ("transformer.h.0", "transformer.h.5"),
        {scale: "attn", shifted_mask: "attn", epsilon: "ln_1", lost_bias: "mlp.c_fc"}
        | {transposed: "attn.c_proj", dropped_tail: "mlp.c_proj", quick_gelu: "mlp.act"},
    ),
    "sentence-transformers/all-MiniLM-L6-v2": (
        "AutoModel",
        ("encoder.layer.0", "encoder.layer.5"),
        {scale: "attention.self", shifted_mask: "attention.self", epsilon: "output.LayerNorm"}
        | {lost_bias: "attention.self.value", transposed: "attention.output.dense"}
        | {dropped_tail: "output.dense", quick_gelu: "intermediate.intermediate_act_fn"},
    ),
    "microsoft/resnet-50": (
        "AutoModelForImageClassification",
        ("resnet.encoder.stages.0.layers.0.layer.1", "resnet.encoder.stages.3.layers.1.layer.1"),
        dict.fromkeys([epsilon, lost_bias], "normalization")
        | dict.fromkeys([transposed, dropped_tail], "convolution"),
    ),
}


def effect(reference: Any, place: str, plant: Plant, inputs: Any) -> float:
    """How far the fault moves its module's output in float32, as a relative root mean square."""
    faulty, outputs = copy.deepcopy(reference), []
    plant(faulty.get_submodule(place))
    for model in (reference, faulty):
        module = model.get_submodule(place)
        with module.register_forward_hook(lambda *call: outputs.append(call[2][0].clone())):
            model(inputs.float() if inputs.is_floating_point() else inputs)
    return float((outputs[1] - outputs[0]).norm() / outputs[0].norm())


def outcomes(name: str) -> Iterator[bool]:
    kind, layers, faults = MODELS[name]
    load = getattr(transformers, kind).from_pretrained
    reference, healthy = load(name, dtype=torch.float32), load(name, dtype=torch.bfloat16)
    if reference.main_input_name == "pixel_values":
        inputs = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    else:
        inputs = tokens_for(name, 24)
    for layer in layers:
        for plant, part in faults.items():
            model, place = copy.deepcopy(healthy), f"{layer}.{part}"
            plant(model.get_submodule(place))
            found = fewbits.torch.check(model, reference, inputs).faults
            is_right = [fault.stage for fault in found] == [place]
            if is_right:
                outcome = found[0].cause
            else:
                size = effect(reference, place, plant, inputs)
                outcome = f"MISSED, and moves the output by {size:.4%}; found {found[:2]}"
            print(f"{name}, {plant.__name__} in {place}: {outcome}", flush=True)
            yield is_right


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    words = sys.argv[1:] or [""]
    placed = [x for name in MODELS if any(word in name for word in words) for x in outcomes(name)]
    print(f"{sum(placed)} of {len(placed)} faults are placed in their module, and in no other.")
