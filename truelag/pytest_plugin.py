"""Provide the `loop_timing` fixture. pytest loads this file at every start, so its imports wait for a test."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from truelag.core.files import PathLike


class LoopTiming:
    """Record into `folder` every loop that is opened from now on, in this process or in one that it starts."""

    def __init__(self, folder: Path) -> None:
        from truelag.probes.loop.memory import FOLDER_VARIABLE
        from truelag.probes.loop.sidecar import Sidecar

        self.folder = folder
        self._collector: Sidecar | None = Sidecar(folder, force=False, lenient=True)
        self._environment = pytest.MonkeyPatch()
        self._environment.setenv(FOLDER_VARIABLE, self._collector.folder)

    def check(self, budget: PathLike | Mapping[str, Mapping[str, Any]]) -> None:
        """End the recording, and fail the test unless it passes the budget: a file, or limits by stream."""
        __tracebackhide__ = True
        self._finish()  # before the imports, which take a second

        from truelag.analysis.gates.budget import load_budget, parse_budget
        from truelag.analysis.gates.checking import check
        from truelag.analysis.gates.result import PASS
        from truelag.readers import load

        limits = parse_budget(budget, "the test's budget") if isinstance(budget, Mapping) else load_budget(budget)
        if not self.folder.exists():
            pytest.fail("No loop was opened during this test, with truelag.Loop or with truelag.h.")
        result = check(load(self.folder), limits)
        if result.verdict != PASS:
            pytest.fail(f"{result}\n\nFor plots: truelag report {self.folder} -o report.html")

    def _finish(self) -> None:
        """End the recording, and restore the environment. A second call does nothing."""
        self._environment.undo()
        collector, self._collector = self._collector, None
        if collector is not None:
            collector.finish()


@pytest.fixture
def loop_timing(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LoopTiming]:
    """Record the control loops of this test. `loop_timing.check(budget)` then asserts a truelag budget."""
    timing = LoopTiming(tmp_path_factory.mktemp("truelag") / "run")
    yield timing
    timing._finish()
