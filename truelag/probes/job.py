"""Define what a probe's recorder and its responder are given."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, ContextManager, NamedTuple, Protocol, Sequence

from truelag.core.files import PathLike
from truelag.core.recording import Output
from truelag.probes.settings import Settings
from truelag.probes.sync_watch import SyncWatch


def _ignore(*_: object) -> None:
    pass


class Job(NamedTuple):
    """Describe one recording. A recorder uses only those of the callbacks that apply to it."""

    settings: Settings
    output: Output
    stop: threading.Event
    force: bool = False  # whether to replace a run that is in `output`
    origin: str = "measured"
    on_connected: Callable[[], None] = _ignore
    """Called when a feed's source has answered, and the recording begins."""
    show_progress: Callable[[], ContextManager[Callable[[Any], None]]] = lambda: contextlib.nullcontext(_ignore)
    """Entered by a link probe, which then passes its running counts to the function four times a second."""
    before_sending: Callable[[], None] = _ignore
    """Called by a `RecorderKind.SENDER` after its handshake. The probes of a lab wait here for each other."""
    sync: SyncWatch | None = None
    """The monitor of this host's clock synchronisation, if several probes share one."""


class ResponderSettings(NamedTuple):
    """Hold the options of `truelag reflect`."""

    listen: str  # with its scheme
    key_file: PathLike | None
    allow: Sequence[str]
    timestamps: str
    complain: Callable[[str], None]


class Responder(Protocol):
    """Answer the requests of one kind of probe, for `truelag reflect`."""

    answered: int
    refused: int

    @property
    def address(self) -> object:
        """Return where it listens, to be printed."""

    def serve(self, stop: threading.Event) -> None:
        """Answer requests until `stop` is set."""
