"""Report the progress of an analysis to the caller that is waiting for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from truelag.core.stream import Stream


@dataclass
class _Task:
    """Describe the step that is running."""

    callback: Callable[[float, str], None]
    done: float  # this and `size` are shares of the whole job
    size: float
    text: str


_task: ContextVar[_Task | None] = ContextVar("task", default=None)


def report_progress(callback: Callable[[float, str], None]) -> contextlib.AbstractContextManager[None]:
    """Return a context in which each step, as it begins, calls `callback` with the share done and its description."""
    return _as_current(_Task(callback, 0, 1, ""))


@contextlib.contextmanager
def step(share: float, text: str = "") -> Iterator[None]:
    """Mark the enclosed work as a step that makes up about this share of the enclosing step."""
    outer = _task.get()
    if outer is None:
        yield
        return
    task = _Task(outer.callback, outer.done, share * outer.size, ": ".join(filter(None, (outer.text, text))))
    task.callback(task.done, task.text)
    with _as_current(task):
        yield
    outer.done += task.size


def preload(stream: Stream) -> None:
    """Load a stream into memory in steps. It would otherwise load on first use, with no progress reported."""
    with step(0.5, "reading"):
        len(stream)
    for column in ("delay_ns", "sent_ns"):
        with step(0.25, "reading"):
            getattr(stream, column)


@contextlib.contextmanager
def _as_current(task: _Task) -> Iterator[None]:
    """Make a task the current one within the context."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)
