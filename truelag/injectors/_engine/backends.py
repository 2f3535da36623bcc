"""Wrap the few array operations that differ between numpy and torch. No operation waits for a device."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

Array = Any
"""A numpy array or a torch tensor, or in shared arithmetic a JAX array."""


class Backend:
    """Implement the array operations with numpy, and define the interface that `TorchBackend` follows.

    There is one instance for each device, so backends are compared by identity.
    """

    def __init__(self) -> None:
        self.index_backend = self  # keeps the indices and counters for data that is stored on this backend

    def __str__(self) -> str:
        return "numpy"

    def asarray(self, array: Array) -> Array:
        """Convert an array to this backend. The result may share its memory."""
        return array.detach().cpu().numpy() if is_tensor(array) else np.asarray(array)

    def copy(self, array: Array) -> Array:
        """Copy an array to this backend."""
        return self.asarray(array).copy()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        """Return zeros with the dtype of `like`."""
        return np.zeros(shape, like.dtype)

    def cast(self, array: Array, like: Array) -> Array:
        """Convert an array to the dtype of `like`."""
        return array.astype(like.dtype)

    def to_float(self, counts: Array, unit: float) -> Array:
        """Return integer `counts` times `unit`, in the backend's default floating-point dtype."""
        return counts * unit

    def is_float(self, array: Array) -> bool:
        """Return whether the dtype is floating-point or complex."""
        return bool(array.dtype.kind in "fc")

    def where(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.where(condition, if_true, if_false)

    def ceil(self, array: Array) -> Array:
        return np.ceil(array)

    def count_reached(self, thresholds: Array, values: Array) -> Array:
        """Return the number of `thresholds`, which are sorted, that each value reaches or exceeds."""
        return (values[:, None] >= thresholds).sum(1)

    def take(self, array: Array, rows: Array) -> Array:
        """Return a copy of `array[rows]`."""
        return array.take(rows, axis=0)

    def take_into(self, target: Array, array: Array, rows: Array) -> None:
        """Overwrite `target` with `array[rows]`."""
        array.take(rows, axis=0, out=target, mode="clip")  # the default mode would copy twice

    def assign(self, array: Array, values: Array) -> None:
        """Overwrite all of `array` in place."""
        array[...] = values

    def maximum_in_place(self, array: Array, other: Array) -> None:
        """Replace `array` by the elementwise maximum of it and `other`."""
        np.maximum(array, other, out=array)

    def max_by_column(self, mask: Array, values: Array) -> Array:
        """Return the largest of `values` under the mask in each column, or 0, as indices for `take`."""
        return np.maximum.reduce(mask.view(np.uint8) * values)

    def arithmetic_backend(self, example: Array) -> Backend:
        """Return the backend that computes fastest with arrays like this one, and shares their memory."""
        return self

    def spread(self, values: Array, like: Array) -> Array:
        """Return a new array with the shape of `like`, whose rows are filled with `values`, (num_envs,)."""
        return values.repeat(like[:1].size).reshape(like.shape)

    def replace_nan(self, array: Array, replacements: Array) -> Array:
        """Return the values of `array`, with each NaN replaced."""
        return np.where(array == array, array, replacements) if np.isnan(array.max(initial=0)) else array

    def fill(self, array: Array, rows: Array, value: int) -> None:
        """Set `array[rows]` to one number."""
        array[rows] = value

    def select(self, mask: Array) -> Array:
        """Convert a boolean mask to a selection of rows, for `get_selected` and `set_selected`.

        On the host a selection is the rows' indices, because working on a few rows is cheap. On a device it stays a
        mask, because the host would have to wait to learn the number of rows.
        """
        return np.flatnonzero(mask)

    def get_selected(self, array: Array, selection: Array) -> Array:
        """Return the rows that `set_selected` needs values for: the indexed rows, or all rows for a mask."""
        return self.take(array, selection)

    def set_selected(self, array: Array, selection: Array, values: Array) -> None:
        """Overwrite the selected rows with one number, or with values shaped as `get_selected` returns them."""
        array[selection] = values


class TorchBackend(Backend):
    """Implement the array operations with torch, on one device."""

    def __init__(self, device: Any, indices_on_host: bool) -> None:
        self.device, self.torch = device, sys.modules["torch"]
        self.index_backend = NUMPY if indices_on_host else self  # numpy's overhead per call is several times lower
        # torch cannot index its wide unsigned types, which depth images use, so they are viewed as signed ones.
        wide = (bits for bits in (16, 32, 64) if hasattr(self.torch, f"uint{bits}"))
        self._signed = {getattr(self.torch, f"uint{bits}"): getattr(self.torch, f"int{bits}") for bits in wide}

    def __str__(self) -> str:
        return f"torch on {self.device}"

    def asarray(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            tensor = self.torch.from_numpy(array)
            return tensor if self.device.type == "cpu" else tensor.to(self.device, non_blocking=True)
        tensor = array.detach() if array.requires_grad else array
        if tensor.is_neg() or tensor.is_conj():  # numpy and Warp would read its memory, which holds other values
            tensor = tensor.resolve_conj().resolve_neg()
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def copy(self, array: Array) -> Array:
        with self.torch.inference_mode(False):  # a tensor made in inference mode cannot be updated outside it
            return self.asarray(array if is_tensor(array) else np.array(array)).clone()

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        with self.torch.inference_mode(False):
            return self.torch.zeros(shape, dtype=like.dtype, device=self.device)

    def cast(self, array: Array, like: Array) -> Array:
        return array.to(like.dtype)

    def to_float(self, counts: Array, unit: float) -> Array:
        return counts.to(self.torch.get_default_dtype()) * unit

    def is_float(self, array: Array) -> bool:
        return bool(array.is_floating_point() or array.is_complex())

    def where(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        if not is_tensor(if_true):  # torch 1.10's `where` takes a number only for some dtypes
            return if_false.masked_fill(condition, if_true)
        return self.torch.where(condition, if_true, if_false)

    def ceil(self, array: Array) -> Array:
        return array.ceil()

    def take(self, array: Array, rows: Array) -> Array:
        if array.dtype in self._signed:
            return self.take(array.view(self._signed[array.dtype]), rows).view(array.dtype)
        return array.index_select(0, rows)

    def take_into(self, target: Array, array: Array, rows: Array) -> None:
        self.torch.index_select(array, 0, rows, out=target)

    def assign(self, array: Array, values: Array) -> None:
        array.copy_(values)

    def maximum_in_place(self, array: Array, other: Array) -> None:
        self.torch.maximum(array, other, out=array)

    def max_by_column(self, mask: Array, values: Array) -> Array:
        return (mask * values).max(0).values.long()

    def arithmetic_backend(self, example: Array) -> Backend:
        is_on_host = self.device.type == "cpu" and self.index_backend is NUMPY
        return NUMPY if is_on_host and example.dtype in (self.torch.float32, self.torch.float64) else self

    def spread(self, values: Array, like: Array) -> Array:
        return per_env(values, like).expand_as(like).clone(memory_format=self.torch.contiguous_format)

    def replace_nan(self, array: Array, replacements: Array) -> Array:
        return self.where(array == array, array, replacements)

    def fill(self, array: Array, rows: Array, value: int) -> None:
        array.index_fill_(0, rows, value)

    def select(self, mask: Array) -> Array:
        return mask

    def get_selected(self, array: Array, selection: Array) -> Array:
        return array if selection.dtype == self.torch.bool else self.take(array, selection)

    def set_selected(self, array: Array, selection: Array, values: Array) -> None:
        if array.dtype in self._signed:
            array, values = array.view(self._signed[array.dtype]), values.view(self._signed[array.dtype])
        if selection.dtype == self.torch.bool:
            array.copy_(self.where(per_env(selection, array), values, array))
        else:
            array.index_copy_(0, selection, values)


NUMPY = Backend()


@functools.lru_cache(maxsize=None)
def _torch_backend(device: Any, indices_on_host: bool) -> Backend:
    return TorchBackend(device, indices_on_host)


def is_tensor(value: object) -> bool:
    """Return whether a value is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Return whether `torch.compile` is tracing the caller."""
    torch = sys.modules.get("torch")
    compiler = getattr(torch, "compiler", None)
    return compiler is not None and hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def backend_of(value: Any, may_wait: bool = False) -> Backend:
    """Return the backend for a tensor's device, or `NUMPY` for any other value.

    With `may_wait`, a reset may wait for the device to say which environments ended, so indices are kept on the host.
    """
    return _torch_backend(value.device, may_wait or value.device.type == "cpu") if is_tensor(value) else NUMPY


def device_backend(tensor: Array) -> Backend:
    """Return the backend for a tensor's device that keeps its indices there too, even on a CPU."""
    return _torch_backend(tensor.device, False)


def per_env(values: Array, like: Array) -> Array:
    """Reshape `values` from (num_envs,) to (num_envs, 1, ...), so that they broadcast against `like`."""
    return values.reshape((-1,) + (1,) * (like.ndim - 1))
