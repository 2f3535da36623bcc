"""Pack the scripts and the data into the page, and write the policy that lets nothing else run or load.

plotly.js comes from the `plotly` package. It and the data are compressed, and the browser unpacks them. Users' text
reaches the scripts only inside that data, whose base64 cannot end a script element.
"""

from __future__ import annotations

import base64
import functools
import gzip
import hashlib
from importlib import resources
from typing import NamedTuple

import jinja2

from truelag.core.units import format_share
from truelag.core.version import __version__

_SHARED_SCRIPTS = ("format", "unpack")


class Assets(NamedTuple):
    """Hold what is the same in every page of one kind."""

    script: str  # our own
    library: str  # packed
    policy: str  # the Content-Security-Policy


def templates() -> jinja2.Environment:
    """Return the templates, which escape all text. A page extends frame.html, and is given `assets` and `data`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("truelag.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["share"] = format_share
    environment.globals["version"] = __version__
    return environment


def pack(text: str) -> str:
    """Return text as base64 of gzip, which scripts/unpack.js unpacks."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


@functools.cache
def load(names: tuple[str, ...]) -> Assets:
    """Return the shared scripts and the named ones, and a policy that allows them by their hashes."""
    from plotly.offline import get_plotlyjs

    folder = resources.files("truelag.analysis.report") / "scripts"
    texts = [(folder / f"{name}.js").read_text("utf-8") for name in (*_SHARED_SCRIPTS, *names)]
    script = "\n".join(['"use strict";', *texts])
    library = get_plotlyjs()
    hashes = (base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in (script, library))
    allowed = " ".join(f"'sha256-{one}'" for one in hashes)
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {allowed}"
    return Assets(script, pack(library), policy)
