"""Whether PyTorch only computes, so that what serves its tracers and transforms can be left out."""

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.autograd import forward_ad

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_outside_compile() -> bool:
    """Then `torch.compiler.disable` has nothing to do."""
    return not torch.compiler.is_dynamo_compiling() and get_eval_frame_callback() is None


def needs_only_values(*tensors: torch.Tensor | None) -> bool:
    """Whether nothing records an operation on these tensors, or takes its derivative."""
    if (
        torch.compiler.is_compiling()
        or not is_outside_compile()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._get_tracing_state()
    ):
        return False
    has_gradients = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or not tensor.is_cpu
            or (has_gradients and tensor.requires_grad)
        ):
            return False
    return True
