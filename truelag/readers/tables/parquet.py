"""Read Parquet through pyarrow. Columns are loaded on demand, and their timestamps stay integers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.limits import MB, SOURCE_UNPACKED
from truelag.core.run import Run
from truelag.core.stream import Floats
from truelag.readers.option_sets import TABLE
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.streams import table_to_run
from truelag.readers.tables.table import Table, check_size

if TYPE_CHECKING:
    from truelag.readers.tables.cells import Cells

OPTIONS = TABLE

_BLOCK_ROWS = 1 << 16
_MAX_CELL_CHARACTERS = 100
_CELL_LIMIT_FACTOR = 20  # Parquet may have more cells per byte than text, since a constant column takes no space


def sniff(source: Source, options: Options) -> bool:
    """Return whether the source begins with Parquet's magic number and a page header."""
    return source.head.startswith(b"PAR1\x15")


def read(source: Source, options: Options) -> Run:
    """Return the table's streams."""
    return table_to_run(parse(source, options), options)


def parse(source: Source, options: Options) -> Table:
    """Return the file as a table. Of the nested columns, only lists of numbers are kept."""
    import pyarrow.parquet

    data, path = source.read_bytes(), source.name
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
        lists = [field.name for field in stored.schema_arrow if _is_list_of_numbers(field.type)]

    @functools.cache
    def cells(column: int) -> Cells:
        with _wrap_parquet_errors(path):
            found = _column_cells(file.read([fields[column].name], use_threads=False).column(0))
        if len(found) != rows:
            raise TruelagError(f"{path}: the column {fields[column].name!r} lacks rows. Write the file again.")
        return found

    def items(name: str) -> Floats:
        with _wrap_parquet_errors(path):
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            count = sum(chunk.num_values for chunk in chunks if chunk.path_in_schema.startswith(f"{name}."))
            check_size(path, len(data), rows, count // rows)
            column = file.read([name], use_threads=False).column(0).combine_chunks()
            lengths = column.value_lengths().fill_null(0).to_numpy()
            check_size(path, len(data), rows, width := int(lengths.max(initial=1)))
            values = np.full((rows, width), np.nan)
            values[np.arange(width) < lengths[:, None]] = column.flatten().to_numpy(zero_copy_only=False)
        return values

    table = Table(path, [_title(field) for field in fields], len(fields), np.arange(rows) + 1, cells, noun="row")
    table.lists = {name: functools.partial(items, name) for name in lists}
    return table


def _is_list_of_numbers(kind: Any) -> bool:
    """Return whether a pyarrow type is a list of integers or floats, of fixed length or not."""
    from pyarrow import types

    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return bool(is_list and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type)))


def _title(field: Any) -> str:
    """Return a field's name, with its unit if it is a timestamp or a duration."""
    unit = getattr(field.type, "unit", None)
    return f"{field.name} ({unit})" if unit else str(field.name)


def _column_cells(column: Any) -> Cells:
    """Return a pyarrow column as cells of text. Nulls become empty cells."""
    import pyarrow

    from truelag.readers.tables.cells import Cells

    if pyarrow.types.is_dictionary(column.type):  # one long text may stand in every row, so it is not expanded here
        column = column.unify_dictionaries().combine_chunks()
        words = [*(str(word)[:_MAX_CELL_CHARACTERS] for word in column.dictionary.to_pylist()), ""]
        column = pyarrow.DictionaryArray.from_arrays(column.indices.cast("int64").fill_null(len(words) - 1), words)
    else:
        if getattr(column.type, "unit", None):
            column = column.cast(f"int{column.type.bit_width}")
        column = column.cast("large_string").fill_null("").combine_chunks()
        column.validate(full=True)
    return Cells(column[start : start + _BLOCK_ROWS] for start in range(0, len(column), _BLOCK_ROWS))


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
