"""RNN, GRU and LSTM layers and cells, by the equations of their PyTorch documentation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from fewbits.torch._products.site import Product, Site

# (h,), or (h, c) for an LSTM.
State: TypeAlias = tuple[torch.Tensor, ...]
# The next state, from the products of the input and of h.
Cell: TypeAlias = Callable[[torch.Tensor, torch.Tensor, State], State]


def _lstm(of_x: torch.Tensor, of_h: torch.Tensor, state: State) -> State:
    write, keep, new, show = (of_x + of_h).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + write.sigmoid() * new.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _gru(of_x: torch.Tensor, of_h: torch.Tensor, state: State) -> State:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = of_x.chunk(3, -1), of_h.chunk(3, -1)
    keep = (x_keep + h_keep).sigmoid()
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return ((1 - keep) * new + keep * state[0],)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda of_x, of_h, _: ((of_x + of_h).tanh(),),
    "rnn_relu": lambda of_x, of_h, _: ((of_x + of_h).relu(),),
}


def _state_of(hx: Any) -> State:
    return (hx,) if isinstance(hx, torch.Tensor) else tuple(hx)


def _one_step(
    cell: Cell, x: torch.Tensor, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Product:
    def emulate(site: Site) -> Any:
        state = _state_of(hx)
        state = cell(site.multiply(x, w_ih.T, b_ih), site.multiply(state[0], w_hh.T, b_hh), state)
        return state if len(state) > 1 else state[0]

    return Product(emulate, lambda _: len(x) * (w_ih.numel() + w_hh.numel()), [x], [w_ih, w_hh])


def _one_direction(
    site: Site,
    cell: Cell,
    rows: torch.Tensor,
    batch_sizes: list[int],
    state: State,
    parameters: Sequence[torch.Tensor],
    is_reversed: bool,
) -> tuple[torch.Tensor, State]:
    """`rows` holds step after step, and a step has only the sequences that are long enough."""
    w_ih, w_hh, *projection = (tensor for tensor in parameters if tensor.ndim == 2)
    b_ih, b_hh = [tensor for tensor in parameters if tensor.ndim == 1] or (None, None)
    steps = site.multiply(rows, w_ih.T, b_ih).split(batch_sizes)
    outputs = []
    for of_x in steps[::-1] if is_reversed else steps:
        count = len(of_x)
        old = tuple(part[:count] for part in state)
        new = cell(of_x, site.multiply(old[0], w_hh.T, b_hh), old)
        if projection:
            new = site.multiply(new[0], projection[0].T, None), new[1]
        state = tuple(torch.cat([a, b[count:]]) for a, b in zip(new, state, strict=True))
        outputs.append(new[0])
    return torch.cat(outputs[::-1] if is_reversed else outputs), state


def _layers(cell: Cell, x: torch.Tensor, *arguments: Any) -> Product:
    """A packed sequence comes with its batch sizes, and any other with `batch_first`."""
    is_packed = not isinstance(arguments[2], bool)
    hx, parameters, _, layers, dropout, is_training, is_bidirectional = arguments[is_packed:][:7]
    batch_first = not is_packed and arguments[7]
    directions = 1 + is_bidirectional
    each = len(parameters) // (layers * directions)
    weights = [tensor for tensor in parameters if tensor.ndim == 2]

    def emulate(site: Site) -> Any:
        steps = x.transpose(0, 1) if batch_first else x
        sizes = arguments[0].tolist() if is_packed else [steps.shape[1]] * len(steps)
        rows, last_states = steps.flatten(0, -2), []
        for layer in range(layers):
            rows = torch.dropout(rows, dropout, is_training) if layer else rows
            outputs = []
            for direction in range(directions):
                index = layer * directions + direction
                first = tuple(part[index] for part in _state_of(hx))
                own = parameters[index * each : (index + 1) * each]
                output, last = _one_direction(site, cell, rows, sizes, first, own, direction == 1)
                outputs.append(output)
                last_states.append(last)
            rows = torch.cat(outputs, -1)
        result = rows.unflatten(0, steps.shape[:-1])
        states = (torch.stack(parts) for parts in zip(*last_states, strict=True))
        return (result.transpose(0, 1) if batch_first else result), *states

    def count(_: Any) -> Any:
        return x.numel() // x.shape[-1] * sum(weight.numel() for weight in weights)

    return Product(emulate, count, [x], weights)


PRODUCTS: dict[str, Callable[..., Product]] = {
    **{name: functools.partial(_layers, cell) for name, cell in _CELLS.items()},
    **{f"{name}_cell": functools.partial(_one_step, cell) for name, cell in _CELLS.items()},
}
