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


@pytest.fixture
def unoptimised_jax(extra):
    """Make JAX compile without optimising, for tests that compile many programs and run each only briefly."""
    config = extra("jax").config
    before = config.read("jax_disable_most_optimizations")
    config.update("jax_disable_most_optimizations", True)
    yield
    config.update("jax_disable_most_optimizations", before)
