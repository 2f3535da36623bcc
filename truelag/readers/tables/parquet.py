"""Parquet, through pyarrow. Columns are read when they are asked for, and their stamps stay whole numbers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from truelag.core.errors import TruelagError, optional_import
from truelag.core.limits import MB, SOURCE_UNPACKED
from truelag.core.run import Run
from truelag.readers.option_sets import TABLE
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.cells import Cells, padded
from truelag.readers.tables.streams import table_to_run
from truelag.readers.tables.table import Table, check_size

OPTIONS = TABLE

_LONGEST_CELL = 100
_PACKED = 20  # times as many cells for its bytes as text may have, since a constant column takes none


def sniff(source: Source, options: Options) -> bool:
    return source.head.startswith(b"PAR1\x15")


def read(source: Source, options: Options) -> Run:
    return table_to_run(parse(source, options), options)


def parse(source: Source, options: Options) -> Table:
    data, path = source.read_bytes(), source.name
    with optional_import("pyarrow", f"{path}: reading Parquet"):
        import pyarrow.parquet

    with _explained(path):
        stored = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        fields = [field for field in stored.schema_arrow if not pyarrow.types.is_nested(field.type)]
        groups = [stored.metadata.row_group(at) for at in range(stored.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        check_size(path, len(data), rows)
        check_size(path, _PACKED * len(data), rows, len(fields))
        if sum(group.total_byte_size for group in groups) > (most := SOURCE_UNPACKED.allowed(len(data))):
            raise TruelagError(f"{path}: unpacks to over {most // MB:,} MB. Keep only the columns that are needed.")
        if rows <= 0 or not fields:
            raise TruelagError(f"{path}: a Parquet file with no rows of plain values. Record again.")
        texts = [field.name for field in fields if pyarrow.types.is_string(field.type)]
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=texts)

    @functools.cache
    def cells(column: int) -> Cells:
        with _explained(path):
            found = _cells(file.read([fields[column].name]).column(0))
        if len(found) != rows:
            raise TruelagError(f"{path}: the column {fields[column].name!r} lacks rows. Write the file again.")
        return found

    return Table(path, [_title(field) for field in fields], len(fields), np.arange(rows) + 1, cells, noun="row")


def _title(field: Any) -> str:
    """Stamps and durations have a unit."""
    unit = getattr(field.type, "unit", None)
    return f"{field.name} ({unit})" if unit else str(field.name)


def _cells(column: Any) -> Cells:
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):  # one long text may stand in every row
        column = column.unify_dictionaries().combine_chunks()
        words = Cells.of([*(str(word)[:_LONGEST_CELL] for word in column.dictionary.to_pylist()), ""])
        return words.take(column.indices.cast("int64").fill_null(len(words) - 1).to_numpy())
    if getattr(column.type, "unit", None):
        column = column.cast(f"int{column.type.bit_width}")
    column = column.cast("large_string").fill_null("").combine_chunks()
    _, offsets, text = column.buffers()
    edges = np.frombuffer(offsets, dtype=np.int64)[column.offset : column.offset + len(column) + 1]
    return Cells(padded(memoryview(text or b"")), edges[:-1], edges[1:])


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except TruelagError:
        raise
    except Exception as error:  # pyarrow's are of many kinds
        why = " ".join(str(error).split())[:150]
        raise TruelagError(f"{path}: Parquet that cannot be read ({why}). Copy or write it again.") from error
