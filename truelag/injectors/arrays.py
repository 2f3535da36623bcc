"""The few operations that numpy and torch spell differently. None of them waits for a device."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any


@dataclass(frozen=True)
class Arrays:
    """numpy's spelling, and the interface that torch's follows."""

    def __str__(self) -> str:
        return "numpy"

    @property
    def for_indices(self) -> Arrays:
        """Where to do the bookkeeping for data that is kept here."""
        return self

    def adopt(self, array: Array) -> Array:
        """The same values as an array of this kind. It may share their memory."""
        return array.detach().cpu().numpy() if is_tensor(array) else np.asarray(array)

    def copy(self, array: Array) -> Array:
        return self.adopt(array).copy()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return np.zeros(shape, like.dtype)

    def cast(self, array: Array, like: Array) -> Array:
        return array.astype(like.dtype)

    def seconds(self, counts: Array, unit_s: float) -> Array:
        return counts * unit_s

    def is_float(self, array: Array) -> bool:
        return bool(array.dtype.kind in "fc")

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return np.where(condition, yes, no)

    def maximum(self, one: Array, other: Array) -> Array:
        return np.maximum(one, other)

    def take(self, array: Array, rows: Array) -> Array:
        return array.take(rows, axis=0)

    def put(self, array: Array, rows: Array, values: Array) -> None:
        array[rows] = values

    def fill(self, array: Array, rows: Array, value: int) -> None:
        array[rows] = value


@dataclass(frozen=True)
class TorchArrays(Arrays):
    device: Any

    def __str__(self) -> str:
        return f"torch on {self.device}"

    @property
    def torch(self) -> Any:
        return sys.modules["torch"]

    @property
    def for_indices(self) -> Arrays:
        # numpy shares the CPU's memory with torch, and starts each small operation several times sooner.
        return NUMPY if self.device.type == "cpu" else self

    def adopt(self, array: Array) -> Array:
        tensor = array.detach() if is_tensor(array) else self.torch.from_numpy(np.asarray(array, order="C"))
        return (
            tensor if tensor.device == self.device else tensor.to(self.device, non_blocking=tensor.device.type == "cpu")
        )

    def copy(self, array: Array) -> Array:
        with self.torch.inference_mode(False):  # or it could be updated only in that mode
            return self.adopt(array if is_tensor(array) else np.array(array)).clone()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        with self.torch.inference_mode(False):
            return self.torch.zeros(shape, dtype=like.dtype, device=self.device)

    def cast(self, array: Array, like: Array) -> Array:
        return array.to(like.dtype)

    def seconds(self, counts: Array, unit_s: float) -> Array:
        return counts.to(self.torch.get_default_dtype()) * unit_s

    def is_float(self, array: Array) -> bool:
        return bool(array.is_floating_point() or array.is_complex())

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        return self.torch.where(condition, yes, no)

    def maximum(self, one: Array, other: Array) -> Array:
        return self.torch.maximum(one, other)

    def take(self, array: Array, rows: Array) -> Array:
        return array.index_select(0, rows)

    def put(self, array: Array, rows: Array, values: Array) -> None:
        array.index_copy_(0, rows, values)

    def fill(self, array: Array, rows: Array, value: int) -> None:
        array.index_fill_(0, rows, value)


NUMPY = Arrays()


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported torch
    return torch is not None and isinstance(value, torch.Tensor)


def arrays_of(value: Any) -> Arrays:
    return TorchArrays(value.device) if is_tensor(value) else NUMPY


def per_env(values: Array, like: Array) -> Array:
    """One value for each environment, shaped to broadcast against the data."""
    return values.reshape((-1,) + (1,) * (like.ndim - 1))
