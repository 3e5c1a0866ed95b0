"""What the model under test computed: from hooks, or from another engine's files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

import fewbits as fb
from fewbits.torch._check.watching import (
    Arguments,
    Call,
    Side,
    Spot,
    copied_for,
    modules_of,
    tensors_of,
    watch,
)
from fewbits.torch._linear import arithmetic_of

# Fewer values than this may fit a narrow type by design, as those of a mask do.
_TELLING_VALUES = 32


@dataclass
class Recording:
    calls: dict[tuple[str, int], Call] = field(default_factory=dict)
    # In the order in which they were seen. Spots that show one tensor share its copy.
    tensors: dict[Spot, torch.Tensor] = field(default_factory=dict)
    is_dumped: bool = False  # It holds only outputs, and nothing is known of the modules.

    def add(self, call: Call, side: Side, tensors: dict[str, torch.Tensor]) -> None:
        self.calls[call.name, call.number] = call
        self.tensors.update({call.spot(side, path): x for path, x in tensors.items()})


def refuse_dropout(model: Any, what: str) -> None:
    for name, module in modules_of(model).items():
        if isinstance(module, nn.modules.dropout._DropoutNd) and module.training and module.p > 0:
            raise ValueError(
                f"{what} is in training mode, in which its dropout {name!r} is random; call .eval()"
            )


def record(model: Any, arguments: Arguments) -> Recording:
    if isinstance(model, str | os.PathLike):
        return _of_outputs(_read(Path(model)))
    if isinstance(model, Mapping):
        return _of_outputs(model)
    if not callable(model):
        raise TypeError(
            "model must be a module, a function, or a mapping or a path of recorded outputs, not "
            f"a {type(model).__name__}"
        )
    refuse_dropout(model, "the model")
    recording, copies = Recording(), WeakIdKeyDictionary()

    def kept(tensor: torch.Tensor) -> torch.Tensor:
        # Only the values tell: a custom kernel writes in place without raising the version.
        values, known = tensor.detach().cpu(), copies.get(tensor)
        if known is None or not is_same(known, values):
            known = copies[tensor] = values.clone(memory_format=torch.contiguous_format)
        return known

    def observe(call: Call, side: Side, tensors: dict[str, torch.Tensor]) -> None:
        recording.add(call, side, {path: kept(x) for path, x in tensors.items()})

    def run() -> Any:
        args, kwargs = copied_for(model, arguments, widen=False)
        before = torch.get_rng_state()
        result = model(*args, **kwargs)
        # Stochastic rounding under `emulate` draws too.
        modules = modules_of(model).values()
        is_training = any(x.training for x in modules) and not any(map(arithmetic_of, modules))
        if is_training and not torch.equal(before, torch.get_rng_state()):
            raise ValueError("the model is in training mode, and is random there; call .eval()")
        return result

    watch(model, run, observe)
    if not any(spot.module == "" for spot in recording.tensors):
        raise TypeError("the model's result holds no tensor")
    return recording


def is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a is b or (a.dtype == b.dtype and torch.equal(a, b))


def _read(path: Path) -> dict[str, Any]:
    if not path.is_dir():
        found = fb.load(path)
        return found if isinstance(found, dict) else {path.stem: found}
    outputs: dict[str, Any] = {}
    for file in sorted(path.iterdir()):
        if file.suffix in (".npy", ".npz", ".safetensors"):
            found = _read(file)
            if twice := found.keys() & outputs.keys():
                raise ValueError(f"{path} holds {min(twice)!r} twice")
            outputs |= found
    return outputs


def _of_outputs(outputs: Mapping[Any, Any]) -> Recording:
    recording = Recording(is_dumped=True)
    for name, nest in outputs.items():
        tensors = tensors_of(nest)
        if not isinstance(name, str) or not tensors:
            raise TypeError(f"recorded outputs are arrays by name, and {name!r} is not one")
        recording.add(Call(name), "output", {key: narrowed(x) for key, x in tensors.items()})
    if not recording.tensors:
        raise ValueError("there is no recorded output; give .npy, .npz or .safetensors files")
    return recording


def narrowed(tensor: torch.Tensor) -> torch.Tensor:
    """Models end in `.float()`, and NumPy has no bfloat16, so 16-bit results come as float32."""
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype == torch.float32:
        # The coarser type comes first: most of its values are float16 values too.
        for dtype in (torch.bfloat16, torch.float16):
            narrow = tensor.to(dtype)
            fits = ((narrow == tensor) | tensor.isnan()).all()
            if fits and len(narrow.view(torch.int16).unique()) >= _TELLING_VALUES:
                return narrow
    return tensor
