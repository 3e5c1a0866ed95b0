"""Whole models: reading them tensor by tensor, and exporting them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from fewbits import _core
from fewbits._core import Quantized
from fewbits._files import _checked_path, _Path
from fewbits._types import NumberType


class Model(Mapping[str, NDArray[Any]]):
    """A read-only mapping from a model's tensor names to their real values. See `open_model`."""

    def __init__(self, path: _Path) -> None:
        self._path = os.path.abspath(_checked_path(path))
        self._model = _core._Model(_checked_path(path))
        self._names = dict.fromkeys(self._model.names())

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._model.values(self._known(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"<fewbits.Model of {len(self)} tensors in {self._path!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._path,)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of the real values. Nothing is decoded."""
        return tuple(self._model.shape(self._known(name)))

    def type(self, name: str) -> str:
        """How the tensor is stored, such as "bf16", "q4_k" or "uint4,group=128"."""
        return self._model.type(self._known(name))

    def rows(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        """`model[name][start:stop]`, without decoding the other rows."""
        shape = self.shape(name)
        if not shape:
            raise ValueError(f"{name!r} is a single number, and has no rows")
        start, stop, _ = slice(start, stop).indices(shape[0])
        return self._model.rows(name, start, max(start, stop))

    def quantized(self, name: str) -> Quantized:
        """The tensor's codes and scales."""
        return self._model.quantized(self._known(name))

    def _known(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(name)
        return name


def open_model(path: _Path) -> Model:
    """Open a model's folder, or a safetensors or GGUF file, and read only its headers.

    Codes and their scales count as one tensor, whichever tool wrote them. Each look-up decodes one
    tensor, as `load` does, and keeps nothing.
    """
    return Model(path)


class Export:
    """What `export` wrote. `quantized` lists tensor names, and `left` gives a reason for others."""

    def __init__(self, text: str, json_text: str) -> None:
        self._text, self._json = text, json_text
        tensors = self.to_dict()["tensors"]
        self.quantized: list[str] = [tensor["name"] for tensor in tensors if tensor["cast"]]
        self.left: dict[str, str] = {t["name"]: t["left"] for t in tensors if not t["cast"]}

    def __repr__(self) -> str:
        return self._text.rstrip("\n")

    def to_dict(self) -> dict[str, Any]:
        """The JSON of `fewbits export`."""
        result: dict[str, Any] = json.loads(self._json)
        return result


def export(
    model: _Path, folder: _Path, to: "NumberType", *, skip: str | Iterable[str] = ()
) -> Export:
    """Write a model with its linear layers cast to `to`, for transformers and vLLM to load.

    The layout is that of compressed-tensors. Norms, embeddings, the output head, layers whose width
    the group does not divide, and what a `skip` pattern selects stay unquantised. The folder must
    be new or empty, and appears whole or not at all.
    """
    patterns = [skip] if isinstance(skip, str) else list(skip)
    return Export(*_core._export(_checked_path(model), _checked_path(folder), to, patterns))
