"""Sees to it that a backward pass recomputes a checkpointed function as the forward pass ran it.

torch.utils.checkpoint restores no function mode and has no hook for it, so its two entry points are
wrapped.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch.utils.checkpoint

from fewbits.torch._history import History
from fewbits.torch._interception import Interception, current
from fewbits.torch._own_checkpoint import watch_enclosing_functions
from fewbits.torch._run import BEGAN_LATER, ENDED, Run, checkpointing, live_runs


def _counts() -> dict[Run, int]:
    return {run: run.tally.emulated() for run in list(live_runs)}


def _used_since(counts: dict[Run, int]) -> list[Run]:
    return [run for run, count in counts.items() if run.tally.emulated() != count]


class _Region:
    """One call of a checkpointed function."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._function, self._interception = function, current()
        if self._interception is not None:
            self._layer = self._interception.layer
            self._origins = [self._interception.weights.origin(value) for value in arguments]
        # Once the forward pass is over: the runs that it used, each with its history before.
        self._used: dict[Run, History] | None = None

    @contextlib.contextmanager
    def forward_pass(self, hides_gradients: bool) -> Iterator[None]:
        counts, replayed = _counts(), checkpointing.replayed or {}
        before = {run: dict(replayed.get(run, run.history)) for run in counts}
        outer = checkpointing.hides_gradients
        checkpointing.hides_gradients = outer or hides_gradients
        try:
            yield
        finally:
            checkpointing.hides_gradients = outer
        self._used = {run: before[run] for run in _used_since(counts)}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._used is None:
            return self._run(args, kwargs)
        if any(run not in live_runs for run in self._used):
            raise RuntimeError(ENDED)
        counts, outer = _counts(), checkpointing.replayed
        checkpointing.replayed = {run: dict(history) for run, history in self._used.items()}
        try:
            return self._run(args, kwargs)
        finally:  # PyTorch stops a recomputation early with an exception.
            checkpointing.replayed = outer
            if any(run not in self._used for run in _used_since(counts)):
                raise RuntimeError(BEGAN_LATER)

    def _run(self, args: Any, kwargs: Any) -> Any:
        """A module returns to its emulation by itself, but a function in a `forward` does not."""
        if self._interception is None:
            return self._function(*args, **kwargs)
        weights = self._interception.weights
        # The arguments come back as other objects.
        for value, origin in zip(args, self._origins, strict=True):
            if origin is not None:
                weights.mark([value], origin)
        if current() is not None:
            return self._function(*args, **kwargs)
        return Interception(self._layer, weights).run(self._function, args, kwargs)


@functools.cache
def follow_checkpoints() -> None:
    """Outside an emulated model, the wrappers change nothing."""
    Interception.watch_functions = watch_enclosing_functions
    module = torch.utils.checkpoint
    reentrant = module.CheckpointFunction.forward
    non_reentrant = module._checkpoint_without_reentrant_generator

    @functools.wraps(reentrant)
    def forward(ctx: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        region = _Region(function, args)
        with region.forward_pass(hides_gradients=any(ctx.needs_input_grad)):
            return reentrant(ctx, region, preserve_rng_state, *args)

    settings = non_reentrant.__code__.co_argcount - 1

    @functools.wraps(non_reentrant)
    def generator(function: Any, /, *args: Any, **kwargs: Any) -> Generator[None, None, None]:
        region = _Region(function, args[settings:])
        with region.forward_pass(hides_gradients=False):
            yield from non_reentrant(region, *args, **kwargs)

    module.CheckpointFunction.forward = staticmethod(forward)
    module._checkpoint_without_reentrant_generator = generator
