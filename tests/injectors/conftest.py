"""Provide the fixtures that the adapters' tests share."""

import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def unpacked(extra):
    """Return a function that finds packages that cannot be installed beside the others, or skips the test."""

    def unpacked(name):
        folder = Path(os.environ.get("TRUELAG_UNPACKED") or Path(sys.prefix, "unpacked"), name)
        return folder if folder.is_dir() else pytest.skip(f"needs {folder}: make extras")

    return unpacked
