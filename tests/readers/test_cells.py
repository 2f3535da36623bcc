"""Test that a column's cells read the same whether they are stored as text or as numbers."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from truelag.readers.tables.cells import Cells, CsvParser

INTEGERS = st.lists(st.integers(0, 10**19 - 1).map(str), min_size=1, max_size=5)
ANY = st.lists(st.one_of(st.text("0123456789", max_size=21), st.text("01.- ", max_size=4)), min_size=1, max_size=5)


def readings(cells):
    every_other = cells.take(np.arange(0, len(cells), 2))
    arrays = [cells.numbers(0), cells.numbers(9), cells.integers(), cells.floats(), cells.is_empty, cells.matches("^0")]
    arrays += [cells.contain("."), cells.contain("7"), cells.labels()[1], every_other.numbers(3)]
    return list(cells), cells.head(3), list(every_other), cells.begin_with_digits(), [one.tobytes() for one in arrays]


@given(st.lists(st.one_of(INTEGERS, ANY), min_size=1, max_size=3))
@example([["0", "7"], ["007", "1"], [str(2**63 - 1), str(2**63), "9" * 19], ["9" * 20]])
def test_parsed_blocks_read_as_their_texts_do(blocks):
    parsed = [CsvParser(",", 2).parse("".join(f"{cell},x\n" for cell in block))[0] for block in blocks]
    assert readings(Cells.concatenate(parsed)) == readings(Cells.concatenate(map(Cells.of, blocks)))
