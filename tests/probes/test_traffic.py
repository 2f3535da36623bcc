"""Test the load generator, its sink, and the interface counters."""

import threading

import numpy as np
import pytest
from overlap import overlapped
from support import concurrently, serving, udp_socket

from truelag.core.units import MISSING, SECOND
from truelag.probes import interfaces
from truelag.probes.traffic import PAYLOAD, Flow, Generator, Sink
from truelag.system.address import Address
from truelag.system.clocks import now_ns

DEV = """Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:    9000      90    0    0    0     0          0         0     9000      90    0    0    0     0       0          0
wlp2s0:12345678901  200    1    2    0     0          0         0      700      70    3    4    0     0       0          0
 wlan1:     500       5    0    0    0     0          0         0      600       6    0    0    0     0       0          0
  eth9:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0
"""  # noqa: E501
WIRELESS = """Inter-| sta-|   Quality        |   Discarded packets               | Missed | WE
 face | tus | link level noise |  nwid  crypt   frag  retry   misc | beacon | 22
wlp2s0: 0000   49.  -61.  -256        0      0      0     12     30        0
 wlan1: 0000    0  -256  -256        0      0      0      0      0        0
"""


def generate(target, frame_hz=None):
    """Send 2 Mbit/s for a second, and return the reported (sent, arrived) byte counts, with shape (reports, 2)."""
    counts, flow = [], Flow(7, str(target), 2e6, frame_hz, SECOND, 2 * SECOND)
    Generator(flow, lambda *both: counts.append(both)).run(now_ns(), threading.Event())
    return np.array(counts)


@pytest.mark.parametrize("frame_hz", [None, 5])
@overlapped
def test_load_never_exceeds_its_rate_and_is_counted_at_both_ends(frame_hz):
    with serving(Sink(Address("127.0.0.1", 0), [7])) as sink:
        counts = generate(sink.address, frame_hz)
    sent, arrived = counts[-1]
    assert 0 < arrived <= sent <= 250_000
    if frame_hz:
        assert np.diff(np.unique(counts[:, 0])).max() > 250_000 / frame_hz - 2 * PAYLOAD


@overlapped
def test_no_load_goes_to_anything_but_a_sink_that_expects_it():
    with serving(Sink(Address("127.0.0.1", 0), [8])) as sink, udp_socket() as bystander:
        for counts in concurrently(generate, (sink.address, Address(*bystander.getsockname()))):
            assert not counts.any()
        assert len(bystander.recv(PAYLOAD)) == 20


def test_counters_and_signal_come_from_the_kernel_s_files(write, tmp_path, monkeypatch):
    write(DEV, "dev"), write(WIRELESS, "wireless")
    monkeypatch.setattr(interfaces, "psutil", None)
    assert interfaces.read_interfaces(tmp_path) == {
        "wlp2s0": (12345678901, 700, 1, 3, 2, 4, -61),
        "wlan1": (500, 600, 0, 0, 0, 0, MISSING),
    }
