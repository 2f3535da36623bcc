"""Stand in for Isaac Sim's modules, so that Isaac Lab's own code imports. Import this before `isaaclab`."""

import importlib.abc
import importlib.machinery
import sys
from unittest.mock import MagicMock

MOCKED = {"carb", "isaacsim", "isaaclab_contrib", "omni", "pxr", "usdrt", "h5py", "hid", "toml", "flatdict"}
"""Top-level packages that are mocked where they are not installed. A script may add to them."""


class NamedMock(MagicMock):
    def _get_child_mock(self, **options):
        return NamedMock(__name__="anything", **options)


class MockImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in MOCKED else None

    def create_module(self, spec):
        return NamedMock(__spec__=spec, __name__=spec.name, __path__=[])

    def exec_module(self, module):
        pass


sys.meta_path.append(MockImporter())
