"""Run an ONNX or TorchScript network on one thread, and keep its recurrent state."""

from __future__ import annotations

import warnings
import zipfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from truelag.analysis.evaluation.checkpoint.sources import EXPORT_REMEDY, INSTALL_REMEDY
from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import printable
from truelag.core.stream import Floats

_ONNX_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


class Network(Protocol):
    """Map observations to actions."""

    kind: str
    metadata: dict[str, str]

    def bind(self, groups: list[str]) -> list[int | None]:
        """Choose the input for each group of observations, and return the inputs' sizes where they are known."""

    def reset(self) -> None:
        """Clear the recurrent state."""

    def __call__(self, observations: list[Floats]) -> Floats:
        """Return the actions, shape (n,), for one flat observation from each group."""


def load_network(path: Path) -> Network:
    """Return the network in an ONNX or TorchScript file."""
    if path.suffix.lower() == ".onnx":
        return OnnxNetwork(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError):
        members = set()
    if "constants.pkl" in members:
        return TorchScriptNetwork(path)
    if "data.pkl" in members:
        raise TruelagError(f"{path}: is a training checkpoint, which has weights and no network. {EXPORT_REMEDY}")
    raise TruelagError(
        f"{path}: is not an ONNX or TorchScript file. If git cloned it, run `git lfs pull`. "
        "For another format, define load_network(path) in a --hook."
    )


def _last_line(error: Exception) -> str:
    return printable(str(error).strip().rpartition("\n")[2]).rstrip(".")


class OnnxNetwork:
    """Run an ONNX file. Each input that is not an observation is recurrent state, fed from an output."""

    kind = "ONNX"

    def __init__(self, path: Path) -> None:
        with optional_import("onnxruntime", "Running an ONNX policy", INSTALL_REMEDY):
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # its errors arrive as exceptions too
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise TruelagError(
                f"{path}: onnxruntime cannot load it: {_last_line(error)}. Check that it is whole (`git lfs pull`), "
                f"that {path.name}.data is beside it if the export wrote one, and that onnxruntime is recent."
            ) from None
        self._path = path
        self.metadata = dict(self._session.get_modelmeta().custom_metadata_map)
        self._zeros = {one.name: self._zeros_for(one) for one in self._session.get_inputs()}
        self._observed: list[tuple[str, tuple[int, ...], Any]] = []
        self._recurrent: list[str] = []
        self._outputs: list[str] = []
        self._feed: dict[str, Any] = {}

    def _zeros_for(self, port: Any) -> Any:
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        return np.zeros(shape, _ONNX_TYPES.get(port.type, np.float32))

    def bind(self, groups: list[str]) -> list[int | None]:
        inputs = {one.name: one for one in self._session.get_inputs()}
        if len(groups) == 1 and groups[0] not in inputs:
            groups = list(inputs)[:1] or groups
        if missing := [name for name in groups if name not in inputs]:
            raise TruelagError(
                f"{self._path}: has no input for the observation group {missing[0]!r}. "
                f"Name the groups after its inputs: {', '.join(inputs)}."
            )
        self._recurrent = [name for name in inputs if name not in groups]
        self._outputs = self._pair_outputs()
        self._observed = [(name, (*self._zeros[name].shape[:-1], -1), self._zeros[name].dtype) for name in groups]
        is_fixed = [bool(inputs[name].shape) and isinstance(inputs[name].shape[-1], int) for name in groups]
        return [self._zeros[name].size if fixed else None for name, fixed in zip(groups, is_fixed)]

    def _pair_outputs(self) -> list[str]:
        """Return the actions' output, then the output for each recurrent input: by its name, or else in order."""
        outputs = {one.name: self._zeros_for(one).shape for one in self._session.get_outputs()}
        chosen = ["actions" if "actions" in outputs else next(iter(outputs))]
        for name in self._recurrent:
            alike = [one for one, shape in outputs.items() if one not in chosen and shape == self._zeros[name].shape]
            named = [one for one in outputs if one in (name.replace("in", "out"), f"next_{name}", f"{name}_out")]
            if not named and not alike:
                raise TruelagError(
                    f"{self._path}: its input {name!r} is neither an observation group nor recurrent state that an "
                    "output returns. To supply it, define load_network(path) in a --hook."
                )
            chosen.append((named or alike)[0])
        return chosen

    def reset(self) -> None:
        self._feed = dict(self._zeros)

    def __call__(self, observations: list[Floats]) -> Floats:
        try:
            for (name, shape, dtype), observation in zip(self._observed, observations):
                self._feed[name] = observation.astype(dtype).reshape(shape)
            actions, *state = self._session.run(self._outputs, self._feed)
        except Exception as error:
            raise _failure(self._path, observations, error) from None
        self._feed.update(zip(self._recurrent, state))
        flat: Floats = actions.ravel().astype(float)
        return flat


class TorchScriptNetwork:
    """Run a TorchScript file, which keeps any recurrent state in its own buffers."""

    kind = "TorchScript"

    def __init__(self, path: Path) -> None:
        with optional_import("torch", "Running a TorchScript policy"):
            import torch

        torch.set_num_threads(1)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch deprecates the format, which the user did not choose
                self._module = torch.jit.load(path, map_location="cpu").eval()  # type: ignore[no-untyped-call]
        except (RuntimeError, ValueError) as error:
            raise TruelagError(f"{path}: torch cannot load it: {_last_line(error)}. Export it again.") from None
        self._path, self._torch = path, torch
        self._saved = {name: buffer.clone() for name, buffer in self._module.named_buffers()}
        self.metadata: dict[str, str] = {}

    def bind(self, groups: list[str]) -> list[int | None]:
        return [None] * len(groups)

    def reset(self) -> None:
        with self._torch.no_grad():
            for name, buffer in self._module.named_buffers():  # the reset() that Isaac Lab exports does nothing
                buffer.set_(self._saved[name].clone())
            try:
                getattr(self._module, "reset_memory", getattr(self._module, "reset", lambda: None))()
            except (RuntimeError, self._torch.jit.Error) as error:
                raise TruelagError(
                    f"{self._path}: resetting it fails: {_last_line(error)}. Define load_network(path) in a --hook."
                ) from None

    def __call__(self, observations: list[Floats]) -> Floats:
        try:
            with self._torch.no_grad():
                actions = self._module(*(self._torch.from_numpy(one.astype(np.float32)[None]) for one in observations))
            flat: Floats = (actions[0] if isinstance(actions, tuple) else actions).numpy().ravel().astype(float)
        except Exception as error:  # the file is code, and may raise anything
            raise _failure(self._path, observations, error) from None
        return flat


def _failure(path: Path, observations: list[Floats], error: Exception) -> TruelagError:
    sizes = " and ".join(str(len(one)) for one in observations)
    return TruelagError(
        f"{path}: fails on the {sizes} observations that its configuration describes: {_last_line(error)}. "
        "Give the configuration that it was trained with, as --config."
    )
