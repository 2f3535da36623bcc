"""Export a channel in the formats that other tools take, and say what each format loses."""

from __future__ import annotations

from collections.abc import Callable

from truelag.analysis.profiling.export import netem, settings, tables
from truelag.analysis.profiling.export.form import Exported, Request

FORMATS: dict[str, Callable[[Request], Exported]] = {
    "csv": tables.csv,
    "parquet": tables.parquet,
    "netem": netem.netem,
    "isaaclab": settings.isaaclab,
    "mjlab": settings.mjlab,
    "mujoco": settings.mujoco,
}
BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".dist": "netem"}
