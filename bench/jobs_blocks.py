"""The block formats and integer groups, against torchao. Both sides pack 4-bit floats."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from job import Contest, Job, normal_values

import fewbits as fb

RECIPROCAL = (
    "torchao multiplies NVFP4 elements and integer groups by the reciprocal of their scale, where "
    "fewbits divides. That moves a few elements that lie next to a tie."
)


def check(ours: Any, theirs: Any, peer: str, *, share_differing: float) -> None:
    import torch

    for mine, other in zip(ours, theirs, strict=True):
        differing = np.mean(mine.ravel() != other.view(torch.uint8).numpy().ravel())
        if differing > share_differing:
            raise AssertionError(f"{differing:.2%} of the bytes differ from those of {peer}")


def prepare(fmt: str) -> Contest:
    import torch
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

    x = normal_values(1024, 1024)
    tensor = torch.from_numpy(x)
    packs = fmt != "mxfp8-e4m3"

    def ours() -> Any:
        result = fb.block_quantize(x, fmt)
        return result.scales, fb.pack(result.codes, fmt) if packs else result.codes

    def mx(t: Any) -> Any:
        return mx_tensor.to_mx(t, torch.float4_e2m1fn_x2 if packs else torch.float8_e4m3fn, 32)

    def nvfp4(t: Any) -> Any:
        scale = nvfp4_tensor.per_tensor_amax_to_scale(t.abs().max())
        return nvfp4_tensor.nvfp4_quantize(t, 16, scale)

    peer = nvfp4 if fmt == "nvfp4" else mx
    peers = {"torchao": lambda: peer(tensor)}
    if fmt == "nvfp4":  # PyTorch cannot compile MX's e8m0 scales for a CPU.
        compiled = torch.compile(peer)
        peers["torchao compiled"] = lambda: compiled(tensor)
    return Contest(
        ours=ours,
        peers=peers,
        check=partial(check, share_differing=1e-5 if fmt == "nvfp4" else 0),
        bytes_moved=x.nbytes + x.size // (2 if packs else 1),
        differences=[RECIPROCAL] if fmt == "nvfp4" else [],
    )


def prepare_groups(fmt: str, mapping: str, least: int, most: int) -> Contest:
    import torch
    from torchao.quantization import quant_primitives as ao

    x = normal_values(1024, 1024)
    tensor, block, limits = torch.from_numpy(x), (1, 128), (torch.int8, least, most)

    def ours() -> Any:
        result = fb.block_quantize(x, f"{fmt},group=128")
        return result.scales.view(np.uint8), result.codes

    def peer() -> Any:
        scale, zero = ao.choose_qparams_affine(tensor, ao.MappingType[mapping], block, *limits)
        return scale, ao.quantize_affine(tensor, block, scale, zero, *limits)

    return Contest(
        ours=ours,
        peers={"torchao": peer},
        check=partial(check, share_differing=1e-5),
        bytes_moved=x.nbytes + x.size,
        differences=[RECIPROCAL],
    )


def jobs() -> Iterator[Job]:
    yield Job("MXFP8", partial(prepare, "mxfp8-e4m3"), target=5, target_peer="torchao")
    yield Job("MXFP4", partial(prepare, "mxfp4"), target=30, target_peer="torchao")
    yield Job("NVFP4", partial(prepare, "nvfp4"), target=30, target_peer="torchao")
    yield Job("INT8 groups", partial(prepare_groups, "int8", "SYMMETRIC", -127, 127))
    yield Job("UINT4 groups", partial(prepare_groups, "uint4", "ASYMMETRIC", 0, 15))
