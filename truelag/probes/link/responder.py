"""Start the STAMP reflector for `truelag reflect`."""

from __future__ import annotations

import contextlib
from typing import Iterator

from truelag.probes.job import Responder, ResponderSettings
from truelag.probes.link.reflector import Reflector
from truelag.probes.options import read_key
from truelag.probes.sync_watch import publish_clock_error
from truelag.system.address import Address
from truelag.wire.stamp import PORT


@contextlib.contextmanager
def open_reflector(settings: ResponderSettings) -> Iterator[Responder]:
    """Bind a reflector, and keep the clock error that it states in its replies up to date."""
    reflector = Reflector(
        Address.parse(settings.listen, "--listen", PORT),
        key=None if settings.key_file is None else read_key(settings.key_file),
        allow=settings.allow,
        timestamps=settings.timestamps,
        complain=settings.complain,
    )
    with publish_clock_error(reflector.claim):
        yield reflector
