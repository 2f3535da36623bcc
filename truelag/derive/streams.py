"""Derive a run's streams from its raw timestamps, each time that it is opened."""

from __future__ import annotations

from truelag.core.lab_run import lab_info
from truelag.core.run import Run
from truelag.derive.feeds import with_feed
from truelag.derive.lab import derive_lab_streams
from truelag.derive.link import with_one_way


def derive_streams(run: Run) -> Run:
    """Return the run with the streams that its timestamps give: one-way delays, topics, motion capture and chains."""
    lab = lab_info(run)
    return with_one_way(with_feed(run)) if lab is None else derive_lab_streams(run, lab)
