"""Plant faults in real models, one at a time, and see where `fewbits.torch.check` places them.

Each runs in an early and in a late layer.
"""

import argparse
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from jobs_models import SMOL, tokens_for

import fewbits.torch

Plant = Callable[[Any], object]
WHISPER = "openai/whisper-tiny"
TOKENS = 24
# Of Whisper's encoder, which is two seconds of sound. The healthy runs take all 1500.
POSITIONS = 100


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


# For each model: its class, its early and late layers, and the module of each fault in a layer.
MODELS: dict[str, tuple[str, tuple[str, ...], dict[Plant, str]]] = {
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
    WHISPER: (
        "AutoModelForSpeechSeq2Seq",
        tuple(f"model.{side}.layers.{i}" for side in ("encoder", "decoder") for i in (0, 3)),
        {scale: "self_attn", shifted_mask: "self_attn", epsilon: "final_layer_norm"}
        | {lost_bias: "fc1", transposed: "self_attn.out_proj"}
        | {dropped_tail: "fc2", quick_gelu: "activation_fn"},
    ),
}


def load(name: str, dtype: torch.dtype, positions: int | None = None, **options: Any) -> Any:
    model = getattr(transformers, MODELS[name][0]).from_pretrained(name, dtype=dtype, **options)
    if name == WHISPER and positions:
        model.config.max_source_positions = positions
        table = model.model.encoder.embed_positions
        table.weight.data, table.num_embeddings = table.weight[:positions].clone(), positions
    return model


def inputs_for(name: str, reference: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    if reference.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(1, 3, 64, 64, generator=generator).to(dtype)}
    if name != WHISPER:
        return {"input_ids": tokens_for(name, TOKENS)}
    # A rising tone over some noise.
    seconds = torch.arange(30 * 16000) / 16000
    sound = torch.sin(1000 * seconds + 400 * seconds**2) / 4
    sound += torch.randn(len(sound), generator=generator) / 100
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    features = features[..., : 2 * reference.config.max_source_positions].to(dtype)
    return {"input_features": features, "decoder_input_ids": tokens_for(name, TOKENS)}


def effect(reference: Any, place: str, plant: Plant, inputs: dict[str, torch.Tensor]) -> str:
    """How far the fault moves its module's output in float32, by root mean squares."""
    faulty, outputs = copy.deepcopy(reference), []
    plant(faulty.get_submodule(place))
    for model in (reference, faulty):
        module = model.get_submodule(place)
        with module.register_forward_hook(lambda *call: outputs.append(call[2][0].clone())):
            model(**{key: x.float() if x.is_floating_point() else x for key, x in inputs.items()})
    right, wrong = outputs
    moved, rounding = (wrong - right).norm(), (right.bfloat16() - right).norm()
    return f"{moved / right.norm():.4%}, or {moved / rounding:.2g} times its last rounding"


def outcomes(name: str, only: str) -> Iterator[bool]:
    _, layers, faults = MODELS[name]
    reference, healthy = (load(name, x, POSITIONS) for x in (torch.float32, torch.bfloat16))
    inputs = inputs_for(name, reference, torch.bfloat16)
    for layer in layers:
        for plant, part in faults.items():
            place = f"{layer}.{part}"
            title = f"{name}, {plant.__name__} in {place}"
            if only not in title:
                continue
            model = copy.deepcopy(healthy)
            plant(model.get_submodule(place))
            result = fewbits.torch.check(model, reference, kwargs=inputs)
            is_right = [fault.stage for fault in result.faults] == [place]
            outcome = result.faults[0].cause if is_right else f"MISSED; found {result.faults[:2]}"
            is_probed = any("smaller values" in note for note in result.notes)
            if is_probed or not is_right:
                outcome += ", on smaller values" * is_probed
                outcome += f"; it moves the output by {effect(reference, place, plant, inputs)}"
            print(f"{title}: {outcome}", flush=True)
            yield is_right


def healthy_outcomes(name: str, only: str) -> Iterator[bool]:
    reference = load(name, torch.float32)
    kinds = [None] if reference.main_input_name == "pixel_values" else ["sdpa", "eager"]
    for dtype, attention in itertools.product((torch.bfloat16, torch.float16), kinds):
        title = f"{name}, {dtype}, {attention or 'no'} attention"
        if only in title:
            model = load(name, dtype, attn_implementation=attention)
            result = fewbits.torch.check(
                model, reference, kwargs=inputs_for(name, reference, dtype)
            )
            print(f"{title}: {result.sentence}", flush=True)
            yield result.verdict == "rounding" and result.coverage >= 0.99


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[""], help="parts of their names")
    parser.add_argument("--only", default="", help="just the runs whose line has this text")
    parser.add_argument("--healthy", action="store_true", help="plant nothing")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    runs = healthy_outcomes if options.healthy else outcomes
    names = [name for name in MODELS if any(word in name for word in options.models)]
    found = [x for name in names for x in runs(name, options.only)]
    claim = "pass" if options.healthy else "faults are placed in their module, and in no other"
    print(f"{sum(found)} of {len(found)} {claim}.")
