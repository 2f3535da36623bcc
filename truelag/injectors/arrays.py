"""The few operations that numpy and torch spell differently. None of them waits for a device."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

Array = Any


class Arrays:
    """numpy's spelling, and the interface that torch's follows. There is one instance for each device."""

    def __init__(self) -> None:
        self.for_indices = self  # where the bookkeeping is done for data that is kept here

    def __str__(self) -> str:
        return "numpy"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "NUMPY"  # so that a copied line has the same instance

    def adopt(self, array: Array) -> Array:
        """The same values as an array of this kind. It may share their memory."""
        return array.detach().cpu().numpy() if is_tensor(array) else np.asarray(array)

    def copy(self, array: Array) -> Array:
        return self.adopt(array).copy()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return np.zeros(shape, like.dtype)

    def cast(self, array: Array, like: Array) -> Array:
        return array.astype(like.dtype)

    def scaled(self, counts: Array, unit: float) -> Array:
        """Whole numbers times a unit, as floats."""
        return counts * unit

    def is_float(self, array: Array) -> bool:
        return bool(array.dtype.kind in "fc")

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return np.where(condition, yes, no)

    def take(self, array: Array, rows: Array) -> Array:
        return array.take(rows, axis=0)

    def assign(self, array: Array, values: Array) -> None:
        array[...] = values

    def raise_to(self, array: Array, least: Array) -> None:
        np.maximum(array, least, out=array)

    def put(self, array: Array, rows: Array, values: Array) -> None:
        array[rows] = values

    def fill(self, array: Array, rows: Array, value: int) -> None:
        array[rows] = value

    # A selection of rows is their indices on the host, where working on a few is cheap. On a device it stays a mask,
    # because the host would have to wait to learn how many there are.

    def select(self, mask: Array) -> Array:
        return np.flatnonzero(mask)

    def pick(self, array: Array, selection: Array) -> Array:
        """The rows that `update` needs values for."""
        return self.take(array, selection)

    def update(self, array: Array, selection: Array, values: Array) -> None:
        array[selection] = values


class TorchArrays(Arrays):
    def __init__(self, device: Any, indices_on_host: bool) -> None:
        self.device, self.torch = device, sys.modules["torch"]
        self.for_indices = NUMPY if indices_on_host else self  # numpy starts a small operation several times sooner
        # torch cannot index its wide unsigned types, as of depth images. Their bits travel as the signed ones.
        wide = (bits for bits in (16, 32, 64) if hasattr(self.torch, f"uint{bits}"))
        self._signed = {getattr(self.torch, f"uint{bits}"): getattr(self.torch, f"int{bits}") for bits in wide}

    def __str__(self) -> str:
        return f"torch on {self.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _torch_arrays, (self.device, self.for_indices is NUMPY)

    def adopt(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            tensor = self.torch.from_numpy(array)
            return tensor if self.device.type == "cpu" else tensor.to(self.device, non_blocking=True)
        tensor = array.detach() if array.requires_grad else array
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def copy(self, array: Array) -> Array:
        with self.torch.inference_mode(False):  # or it could be updated only in that mode
            return self.adopt(array if is_tensor(array) else np.array(array)).clone()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        with self.torch.inference_mode(False):
            return self.torch.zeros(shape, dtype=like.dtype, device=self.device)

    def cast(self, array: Array, like: Array) -> Array:
        return array.to(like.dtype)

    def scaled(self, counts: Array, unit: float) -> Array:
        return counts.to(self.torch.get_default_dtype()) * unit

    def is_float(self, array: Array) -> bool:
        return bool(array.is_floating_point() or array.is_complex())

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return self.torch.where(condition, yes, no)

    def take(self, array: Array, rows: Array) -> Array:
        if array.dtype in self._signed:
            return self.take(array.view(self._signed[array.dtype]), rows).view(array.dtype)
        return array.index_select(0, rows)

    def assign(self, array: Array, values: Array) -> None:
        array.copy_(values)

    def raise_to(self, array: Array, least: Array) -> None:
        self.torch.maximum(array, least, out=array)

    def put(self, array: Array, rows: Array, values: Array) -> None:
        array.index_copy_(0, rows, values)

    def fill(self, array: Array, rows: Array, value: int) -> None:
        array.index_fill_(0, rows, value)

    def select(self, mask: Array) -> Array:
        return mask

    def pick(self, array: Array, selection: Array) -> Array:
        return array if selection.dtype == self.torch.bool else self.take(array, selection)

    def update(self, array: Array, selection: Array, values: Array) -> None:
        if array.dtype in self._signed:
            array, values = array.view(self._signed[array.dtype]), values.view(self._signed[array.dtype])
        if selection.dtype == self.torch.bool:
            array.copy_(self.where(per_env(selection, array), values, array))
        else:
            self.put(array, selection, values)


NUMPY = Arrays()


@functools.lru_cache(maxsize=None)
def _torch_arrays(device: Any, indices_on_host: bool) -> Arrays:
    return TorchArrays(device, indices_on_host)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported torch
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    torch = sys.modules.get("torch")
    compiler = getattr(torch, "compiler", None)
    return compiler is not None and hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def arrays_of(value: Any, may_wait: bool = False) -> Arrays:
    """If a reset may wait for a device to say which environments ended, the host can keep their books."""
    return _torch_arrays(value.device, may_wait or value.device.type == "cpu") if is_tensor(value) else NUMPY


def per_env(values: Array, like: Array) -> Array:
    """One value for each environment, shaped to broadcast against the data."""
    return values.reshape((-1,) + (1,) * (like.ndim - 1))
