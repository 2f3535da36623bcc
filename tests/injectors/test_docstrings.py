"""Run the worked examples in the docstrings."""

import doctest

import pytest

from truelag.injectors import delay_line
from truelag.injectors._engine import interpolating_buffer, latest_buffer


@pytest.mark.parametrize("module", [delay_line, latest_buffer, interpolating_buffer], ids=lambda one: one.__name__)
def test_the_worked_example(module):
    failed, attempted = doctest.testmod(module, verbose=False)
    assert (failed, attempted > 0) == (0, True)
