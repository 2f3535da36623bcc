"""How far an analysis has come, for whoever is waiting for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from truelag.core.stream import Stream


@dataclass
class _Task:
    tell: Callable[[float, str], None]
    done: float  # shares of the whole job
    size: float
    text: str


_task: ContextVar[_Task | None] = ContextVar("task", default=None)


def watched(tell: Callable[[float, str], None]) -> contextlib.AbstractContextManager[None]:
    """Within it, `tell` is given the share that is done and what is being done, whenever a step begins."""
    return _within(_Task(tell, 0, 1, ""))


@contextlib.contextmanager
def step(share: float, text: str = "") -> Iterator[None]:
    """Work that makes up about this share of the step around it."""
    outer = _task.get()
    if outer is None:
        yield
        return
    task = _Task(outer.tell, outer.done, share * outer.size, ": ".join(filter(None, (outer.text, text))))
    task.tell(task.done, task.text)
    with _within(task):
        yield
    outer.done += task.size


def read(stream: Stream) -> None:
    """Brings a stream into memory in steps. It would otherwise come on first use, in one long silence."""
    with step(0.5, "reading"):
        len(stream)
    for column in ("delay_ns", "sent_ns"):
        with step(0.25, "reading"):
            getattr(stream, column)


@contextlib.contextmanager
def _within(task: _Task) -> Iterator[None]:
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)
