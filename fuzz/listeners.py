"""Call the code that receives packets and messages, as its socket would. Nothing is sent anywhere."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from seeds import KEY, LAB, NOW_NS, PART, SESSION

from truelag.core.files import format_document
from truelag.core.units import MS, SECOND
from truelag.derive.feeds import with_feed
from truelag.lab.agent.limits import Limits
from truelag.lab.agent.request_schema import read_request
from truelag.lab.lab_file import load_lab
from truelag.lab.recorder import LabRecorder
from truelag.lab.watch.window_buffer import WindowBuffer
from truelag.probes.base import Feed
from truelag.probes.link import events, reflector
from truelag.probes.link.accounting import LinkAccounting
from truelag.probes.link.handshake import Peer
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import NtpCodec
from truelag.probes.loop import accounting as loop_ledger
from truelag.probes.loop.reader import RingReader
from truelag.probes.mocap import natnet as natnet_probe
from truelag.probes.mocap import vicon as vicon_probe
from truelag.probes.registry import make_settings
from truelag.system.address import Address
from truelag.system.recording_messages import MALFORMED, unpack
from truelag.system.udp import Datagram
from truelag.wire import policy, ring, stamp, vicon

_HERE = "127.0.0.1"


def reflect(data: bytes, _: Path) -> None:
    """Pass a packet to the reflector, and check that its reply is as long, or has 44 bytes for TWAMP Light's 41."""
    for key in (None, KEY):
        link = _Link()
        with mock.patch.object(reflector.StampedSocket, "listening", lambda *_, link=link: link):
            reflector.Reflector(link.address, key=key)._answer(_datagram(data), NOW_NS)
        assert [len(reply) for reply in link.sent] in ([], [44 if 41 <= len(data) < 44 else len(data)])


def take_replies(data: bytes, _: Path) -> None:
    """Pass packets to the accounting of each link protocol, as replies."""
    log = [events.EVENT.pack(events.SENT, number, NOW_NS, NOW_NS, 0) for number in range(2)]
    log += [events.EVENT.pack(events.REPLIED, NOW_NS + MS, 0, 7, len(one)) + one for one in data.split(PART)]
    for codec in (stamp.Codec(), stamp.Codec(KEY.encode()), NtpCodec(), IcmpCodec()):
        ledger = LinkAccounting(codec, SESSION, Peer(_HERE, counts=True, is_truelag=True, hardware=True))
        ledger.read(b"".join(log))
        ledger.finish()
        ledger.notes()


def follow_vicon(data: bytes, _: Path) -> None:
    """Pass bytes to Vicon's UDP parser, and to the DataStream client as its TCP stream."""
    with contextlib.suppress(ValueError):
        vicon.udp_frame_number(data)
    stream = io.BytesIO(data)
    with (
        _feed("vicon") as feed,
        mock.patch.object(vicon_probe.socket, "socket", return_value=contextlib.nullcontext(_Link())),
        mock.patch.object(vicon_probe, "receive_stamped", lambda _, size: (stream.read(size), 0)),
        contextlib.suppress(ValueError, ConnectionError),  # invalid framing, and the end of the data
    ):
        vicon_probe._Client(feed).read_frames()


def follow_natnet(data: bytes, _: Path) -> None:
    """Pass packets to the NatNet client."""
    with (
        _feed("natnet") as feed,
        mock.patch.multiple(natnet_probe._Client, _open_socket=_Link, _join_group=lambda *_: None),
    ):
        client = natnet_probe._Client(feed, contextlib.ExitStack())
        client._pending_echoes.append(1)
        for packet in data.split(PART):
            with contextlib.suppress(ValueError):
                client._handle(_datagram(packet))


def read_policy_frame(data: bytes, _: Path) -> None:
    """Pass a frame to the parsers of the policy server and its probe."""
    policy.reply_size(data)
    for frame in (data, policy.with_spans(data, 1, 2)):
        policy.read_tag(frame)


def admit_request(data: bytes, _: Path) -> None:
    """Pass a request to the agent, as far as its decision. No station is started."""
    if "plan" in (request := read_request(data)):
        Limits(10_000, 10**9, 3600 * SECOND, []).admit(request["plan"])


def gather(data: bytes, folder: Path) -> None:
    """Pass a station's messages to the coordinator, and check that whatever it accepts can be written."""
    (folder / "lab.toml").write_text(LAB)
    recent = WindowBuffer(lambda: 0)
    gatherer = LabRecorder(load_lab(folder / "lab.toml"), lambda: recent)
    with contextlib.suppress(*MALFORMED):
        for message in data.split(PART):
            gatherer.take("a", unpack(message), NOW_NS)
    gatherer.flush()
    run = recent.as_run()
    format_document("run", 1, {**run.info, "streams": {name: one.details for name, one in run.items()}})
    "".join(run).encode()


def drain_ring(data: bytes, folder: Path) -> None:
    """Read bytes as a loop's ring in shared memory."""
    named = ring.name_at(0).stop
    (folder / "ring").write_bytes(data[:named].ljust(ring.RECORDS_AT, b"\0") + data[named:])
    if reader := RingReader.open(str(folder / "ring")):
        with contextlib.closing(reader):
            header = reader.header
            ledger = loop_ledger.LoopAccounting(
                WindowBuffer(lambda: 0), header.name, header.period_ns, header.deadline_ns
            )
            for last in (False, True):
                ledger.take(reader.read(last=last), reader.name)
            ledger.flush()
            ledger.describe()


class _Link:
    """Stand in for any socket, and keep what it is given to send."""

    address = Address(_HERE, 0)

    def __init__(self) -> None:
        self.sent: list[bytes] = []
        self.socket = self

    def send(self, data: bytes, *_: object) -> None:
        self.sent.append(data)

    def transmit_timestamps(self) -> list[tuple[object, int, int]]:
        return []

    def without_card_timestamp(self) -> list[object]:
        return []

    def _nothing(self, *_: object) -> None:
        pass

    bind = connect = sendall = settimeout = setsockopt = _nothing


def _datagram(data: bytes) -> Datagram:
    return Datagram(data=data, sender=(_HERE, 1), kernel_ns=0, card_ns=0, ancillary=[])


@contextlib.contextmanager
def _feed(scheme: str) -> Iterator[Feed]:
    """Yield a feed that records into memory, and check afterwards that its recording opens."""
    recent = WindowBuffer(lambda: 0)
    settings = make_settings(f"{scheme}://{_HERE}", {})
    with contextlib.closing(Feed(settings, lambda **_: contextlib.nullcontext(recent), threading.Event(), "")) as feed:
        yield feed
    with_feed(recent.as_run())
