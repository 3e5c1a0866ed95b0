"""Keeps a checkpointed function under its emulation when the backward pass runs it again.

A module sees to that itself, but a function inside a `forward` does not. torch.utils.checkpoint
restores no function mode and has no hook for it, so its two entry points are wrapped.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch.utils.checkpoint

from fewbits.torch._interception import Interception, current


def _under_this_emulation(function: Callable[..., Any], arguments: Any) -> Callable[..., Any]:
    if (interception := current()) is None:
        return function
    layer, weights = interception.layer, interception.weights
    origins = [weights.origin(value) for value in arguments]

    def run(*args: Any, **kwargs: Any) -> Any:
        # The arguments come back as other objects.
        for value, origin in zip(args, origins, strict=True):
            if origin is not None:
                weights.mark([value], origin)
        if current() is not None:
            return function(*args, **kwargs)
        return Interception(layer, weights).run(function, args, kwargs)

    return run


@functools.cache
def follow_checkpoints() -> None:
    """Outside an emulated model, the wrappers change nothing."""
    module = torch.utils.checkpoint
    reentrant = module.CheckpointFunction.forward
    non_reentrant = module._checkpoint_without_reentrant_generator

    @functools.wraps(reentrant)
    def forward(ctx: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        return reentrant(ctx, _under_this_emulation(function, args), preserve_rng_state, *args)

    settings = non_reentrant.__code__.co_argcount - 1

    @functools.wraps(non_reentrant)
    def generator(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return non_reentrant(_under_this_emulation(function, args[settings:]), *args, **kwargs)

    module.CheckpointFunction.forward = staticmethod(forward)
    module._checkpoint_without_reentrant_generator = generator
