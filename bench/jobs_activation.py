"""The activations, against PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import Contest, Job, normal_values
from onnx_peer import onnx_runtime

import fewbits as fb

CANCELLATION = (
    "GELU: fewbits is within 4 ULP of every result. PyTorch's erf and tanh forms cancel for "
    "negative inputs, so the peers are checked to an absolute error."
)


def check(ours: Any, theirs: Any, peer: str) -> None:
    np.testing.assert_allclose(ours, np.asarray(theirs), rtol=2e-6, atol=2e-6, err_msg=peer)


def prepare(form: str) -> Contest:
    import torch

    x = normal_values()
    tensor = torch.from_numpy(x)
    peer: Any = {
        "none": torch.nn.functional.gelu,
        "tanh": lambda t: torch.nn.functional.gelu(t, approximate="tanh"),
        "quick": lambda t: (t * 1.702).sigmoid_().mul_(t),
        "silu": torch.nn.functional.silu,
    }[form]
    compiled = torch.compile(peer)
    peers = {"PyTorch": lambda: peer(tensor), "PyTorch compiled": lambda: compiled(tensor)}
    if form in ("none", "tanh"):
        peers["ONNX Runtime"] = onnx_runtime([("Gelu", [], {"approximate": form})], x)
    return Contest(
        ours=partial(fb.silu, x) if form == "silu" else partial(fb.gelu, x, form),
        peers=peers,
        check=check,
        bytes_moved=2 * x.nbytes,
        differences=[CANCELLATION] if form in ("none", "tanh") else [],
    )


def jobs() -> Iterator[Job]:
    yield Job("GELU tanh", partial(prepare, "tanh"), target=4.5, target_peer="PyTorch")
    yield Job("GELU quick", partial(prepare, "quick"), target=2, target_peer="PyTorch")
    yield Job("GELU erf", partial(prepare, "none"), target=1, target_peer="PyTorch")
    yield Job("SiLU", partial(prepare, "silu"))
