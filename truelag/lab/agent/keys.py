"""Make and read a lab's two key files. Each holds its owner's secret key, and the other side's public key."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import zmq

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, format_document, read_document, replace_file, wrap_os_errors

KEY_FORMAT = 1
AGENT, COORDINATOR = "agent", "coordinator"


class Keys(NamedTuple):
    """Hold one side's keys in Z85, as ZeroMQ takes them."""

    secret: bytes
    peer: bytes


def make_keys(folder: Path) -> dict[str, Path]:
    """Write both key files so that only this user can read them, and return their paths by owner."""
    paths = {owner: folder / f"{owner}.key" for owner in (AGENT, COORDINATOR)}
    for path in paths.values():
        if os.path.lexists(path):
            raise TruelagError(f"{path}: exists, so it stays. Give -o another folder.")
    (agent_public, agent_secret), (public, secret) = zmq.curve_keypair(), zmq.curve_keypair()
    with wrap_os_errors(folder, "write the keys", "Give -o another folder."), contextlib.ExitStack() as undo:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for owner, keys in {AGENT: Keys(agent_secret, public), COORDINATOR: Keys(secret, agent_public)}.items():
            body = {"owner": owner, "secret": keys.secret.decode(), "peer": keys.peer.decode()}
            replace_file(paths[owner], format_document("key", KEY_FORMAT, body), mode=0o600)
            undo.callback(paths[owner].unlink)  # one is of no use without the other
        undo.pop_all()
    return paths


def read_keys(path: PathLike, owner: str) -> Keys:
    """Return the keys in a file, which must be that of `owner`: `AGENT` or `COORDINATOR`."""
    document = read_document(path, "key", KEY_FORMAT)
    if document.get("owner") != owner:
        raise TruelagError(f"{path}: not the {owner}'s key. Give the {owner}.key that `truelag keys` made.")
    try:
        keys = Keys(document["secret"].encode("ascii"), document["peer"].encode("ascii"))
        for key in keys:
            zmq.curve_public(key)
    except (KeyError, AttributeError, ValueError, zmq.ZMQError) as error:
        raise TruelagError(f"{path}: it is damaged. Copy it again, or make new ones with `truelag keys`.") from error
    return keys
