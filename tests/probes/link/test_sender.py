"""Test when the link's sender reads its transmit timestamps."""

import contextlib
import select
import socket

import pytest
from support import reflecting, wait_until

from truelag.probes.link import events
from truelag.probes.link.sender import _Sender
from truelag.probes.registry import make_settings

pytestmark = pytest.mark.linux


@pytest.fixture
def sender():
    with reflecting() as reflector:
        made = _Sender(None, make_settings(str(reflector.address), {}))
        with contextlib.closing(made._link), contextlib.closing(made._waiter):
            while select.select([made._link.socket], (), (), 0)[0]:  # what the handshake left
                made._receive(0)
            made._events.clear()
            yield made


def wait_for_reply(sender):
    def has_reply():
        with contextlib.suppress(BlockingIOError):
            return sender._link.socket.recv(1, socket.MSG_PEEK)

    wait_until(has_reply)


def kinds(sender):
    return [kind for kind, *_ in events.read_events(bytes(sender._events)) if kind != events.WALL]


def test_a_timestamp_that_waits_beside_its_reply_is_logged_first(sender):
    sender._link.send(sender._codec.encode_request(0, 0, sender._session, sender._tail), 0)  # as if it was queued
    wait_for_reply(sender)
    sender._receive(0)
    assert kinds(sender) == [events.LEFT, events.REPLIED]


def test_no_system_call_looks_for_a_timestamp_that_was_read(sender):
    sender._send(0, 0)
    wait_for_reply(sender)
    sender._link.transmit_timestamps = lambda: pytest.fail("read the error queue again")
    sender._receive(0)
    assert kinds(sender) == [events.SENT, events.LEFT, events.REPLIED]
