"""Read a YAML file as plain data. Its Python tags are never imported or called."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import read_text
from truelag.core.limits import MAX_NESTING, MB, TOO_DEEP

MAX_YAML_BYTES = 1 * MB
MAX_YAML_VALUES = 200_000
"""The number of values in a file, once its aliases are expanded."""

_TAG = "tag:yaml.org,2002:"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a file's top-level mapping, as dicts with text keys, lists, numbers, text, booleans and None.

    A tagged value gives what stands after its tag. `!!python/name:a.b` gives "a.b", and a slice of everything None.
    """
    with optional_import("pyyaml", "Reading a policy's configuration", INSTALL_REMEDY):
        import yaml

    text = read_text(path, MAX_YAML_BYTES)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        document = root and _Converter(yaml.SafeLoader("")).convert(root, 0)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TruelagError(f"{path}{place}: not valid YAML ({error.problem}). Correct it there.") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else str(error).partition("\n")[0]
        raise TruelagError(f"{path}: cannot be read as YAML: {reason}. Give the file as it was exported.") from None
    if not isinstance(document, dict):
        raise TruelagError(f"{path}: has no keys and values. Give the YAML file that was exported with the policy.")
    return document


class _Converter:
    """Turn YAML's nodes into plain data, within the limits on depth and size."""

    def __init__(self, loader: Any) -> None:
        self._loader, self._count = loader, 0

    def convert(self, node: Any, depth: int) -> Any:
        self._count += 1
        if depth > MAX_NESTING:
            raise ValueError(TOO_DEEP)
        if self._count > MAX_YAML_VALUES:
            raise ValueError(f"it has over {MAX_YAML_VALUES:,} values")
        if node.id == "scalar":
            return self._scalar(node)
        if node.id == "mapping":
            return self._mapping(node, depth)
        items = [self.convert(item, depth + 1) for item in node.value]
        return None if node.tag.endswith(".slice") and items == [None] * 3 else items

    def _mapping(self, node: Any, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            name, value = str(self.convert(key, depth + 1)), self.convert(child, depth + 1)
            if key.tag == f"{_TAG}merge" and isinstance(value, dict):
                merged.update(value)
            elif own.setdefault(name, value) != value:  # Unitree's C++ would take the first, and Python the last
                raise ValueError(f"line {key.start_mark.line + 1} gives {name!r} a second value")
        return {**merged, **own}

    def _scalar(self, node: Any) -> Any:
        tag = node.tag.removeprefix(_TAG)
        if tag.startswith("python/name:"):
            return tag.removeprefix("python/name:")
        if tag == "null":
            return None
        spelled = self._loader.resolve(type(node), node.value, (True, False)).removeprefix(_TAG)
        if tag == spelled and tag in ("bool", "int", "float"):
            return self._loader.construct_object(node)
        if node.style is None and _NUMBER.fullmatch(node.value):  # PyYAML takes 2e-2 for text, and Unitree's C++ not
            return float(node.value)
        return node.value
