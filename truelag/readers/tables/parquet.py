"""Read Parquet through pyarrow. Columns are loaded on demand, and their timestamps stay integers."""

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

_MAX_CELL_CHARACTERS = 100
_CELL_LIMIT_FACTOR = 20  # Parquet may have more cells per byte than text, since a constant column takes no space


def sniff(source: Source, options: Options) -> bool:
    """Return whether the source begins with Parquet's magic number and a page header."""
    return source.head.startswith(b"PAR1\x15")


def read(source: Source, options: Options) -> Run:
    """Return the table's streams."""
    return table_to_run(parse(source, options), options)


def parse(source: Source, options: Options) -> Table:
    """Return the file's columns, other than nested ones, as a table."""
    data, path = source.read_bytes(), source.name
    with optional_import("pyarrow", f"{path}: reading Parquet"):
        import pyarrow.parquet

    with _wrap_parquet_errors(path):
        stored = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        fields = [field for field in stored.schema_arrow if not pyarrow.types.is_nested(field.type)]
        groups = [stored.metadata.row_group(at) for at in range(stored.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        check_size(path, len(data), rows)
        check_size(path, _CELL_LIMIT_FACTOR * len(data), rows, len(fields))
        if sum(group.total_byte_size for group in groups) > (max_bytes := SOURCE_UNPACKED.allowed(len(data))):
            raise TruelagError(
                f"{path}: unpacks to over {max_bytes // MB:,} MB. Keep only the columns that are needed."
            )
        if rows <= 0 or not fields:
            raise TruelagError(f"{path}: a Parquet file with no rows of plain values. Record again.")
        texts = [field.name for field in fields if pyarrow.types.is_string(field.type)]
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=texts)

    @functools.cache
    def cells(column: int) -> Cells:
        with _wrap_parquet_errors(path):
            found = _column_cells(file.read([fields[column].name]).column(0))
        if len(found) != rows:
            raise TruelagError(f"{path}: the column {fields[column].name!r} lacks rows. Write the file again.")
        return found

    return Table(path, [_title(field) for field in fields], len(fields), np.arange(rows) + 1, cells, noun="row")


def _title(field: Any) -> str:
    """Return a field's name, with its unit if it is a timestamp or a duration."""
    unit = getattr(field.type, "unit", None)
    return f"{field.name} ({unit})" if unit else str(field.name)


def _column_cells(column: Any) -> Cells:
    """Return a pyarrow column as cells of text. Nulls become empty cells."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):  # one long text may stand in every row
        column = column.unify_dictionaries().combine_chunks()
        words = Cells.of([*(str(word)[:_MAX_CELL_CHARACTERS] for word in column.dictionary.to_pylist()), ""])
        return words.take(column.indices.cast("int64").fill_null(len(words) - 1).to_numpy())
    if getattr(column.type, "unit", None):
        column = column.cast(f"int{column.type.bit_width}")
    column = column.cast("large_string").fill_null("").combine_chunks()
    _, offsets, text = column.buffers()
    edges = np.frombuffer(offsets, dtype=np.int64)[column.offset : column.offset + len(column) + 1]
    return Cells(padded(memoryview(text or b"")), edges[:-1], edges[1:])


@contextlib.contextmanager
def _wrap_parquet_errors(path: str) -> Iterator[None]:
    """Turn any error from pyarrow into one that names the file."""
    try:
        yield
    except TruelagError:
        raise
    except Exception as error:  # pyarrow raises many kinds
        reason = " ".join(str(error).split())[:150]
        raise TruelagError(f"{path}: Parquet that cannot be read ({reason}). Copy or write it again.") from error
