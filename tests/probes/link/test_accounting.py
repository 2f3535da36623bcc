"""Test the link's accounting on exchanges whose every timestamp is known."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes

from truelag.analysis.stats.summary import describe
from truelag.core.stream import Stream
from truelag.core.units import MISSING, MS
from truelag.probes.link import events
from truelag.probes.link.accounting import LinkAccounting
from truelag.probes.link.handshake import Peer
from truelag.system.udp import read_stamps
from truelag.wire.stamp import UNMEASURED, Arrival, Codec, FollowUp

START, OFFSET, PERIOD = 1_800_000_000 * 10**9, -3600 * 10**9, 10 * MS
CODEC = Codec()


def simulate(delays_ms, hardware=False, held=500, first_number=0):
    """Run the accounting on simulated probes, and return it and its streams.

    `delays_ms` holds each probe's forward and return delay, with None for a loss. The kernel takes 100 ns, and the
    network card 10 ns more.
    """
    log, arrivals = [], []

    def log_event(time, kind, first, second=0, third=0, payload=b""):
        log.append((time, events.EVENT.pack(kind, first, second, third, len(payload)) + payload))

    def card(time, epoch):
        return time + epoch if hardware else 0

    for index, (out, back) in enumerate(delays_ms):
        t1, number = START + index * PERIOD, first_number + index
        log_event(t1, events.SENT, number, t1 - 7, t1)
        log_event(t1, events.LEFT, number, t1 + 100, card(t1 + 110, -START))
        if out is not None:
            arrivals.append((t1 + 100 + out * MS, number, t1, back))
    last = FollowUp(0, 0, 0)
    for count, (k2, number, t1, back) in enumerate(sorted(arrivals)):
        k3 = k2 + 200 + 500
        packet = CODEC.encode_request(number % UNMEASURED, t1, 1, CODEC.request_tail(CODEC.full_size))
        request = CODEC.decode_request(packet, k2)
        tail = CODEC.reply_tail(request, Arrival(k2 + 100 + OFFSET, k2 + OFFSET, card(k2 - 10, 5)), last)
        reply = CODEC.encode_reply(request, count, k2 + OFFSET, k2 + 100 + held + OFFSET, 64, tail)
        last = FollowUp(count, k3 + OFFSET, card(k3 + 10, 5))
        if back is not None:
            k4 = k3 + back * MS
            log_event(k4 + 100, events.REPLIED, k4 + 100, k4, card(k4 - 10, -START), reply)

    accounting = LinkAccounting(CODEC, 1, Peer("", counts=True, is_truelag=True, hardware=hardware))
    accounting.sent = first_number
    batches = [accounting.read(event + events.EVENT.pack(events.TIME, time, 0, 0, 0)) for time, event in sorted(log)]
    batches.append(accounting.finish())
    streams = {}
    for name, columns in accounting.columns.items():
        records = np.frombuffer(b"".join(batch[name] for batch in batches), [(column, "<i8") for column in columns])
        streams[name] = Stream(name, records, "round_trip", "measured")
    return accounting, streams


LEG = st.one_of(st.none(), st.integers(1, 4), st.integers(1, 3000))


@given(st.lists(st.tuples(LEG, LEG), max_size=60))
def test_any_mix_of_delay_loss_and_reordering_is_recovered(delays_ms):
    delays_ms = [(1, 1), *delays_ms, *[(1, 1)] * 310]  # replies at both ends bracket every loss
    accounting, streams = simulate(delays_ms)
    truth = np.array([MISSING if None in pair else sum(pair) * MS for pair in delays_ms])
    arrived = truth != MISSING
    np.testing.assert_array_equal(streams["rtt"].delay_ns, np.where(arrived, truth + 400, MISSING))
    assert set((streams["rtt_wire"].delay_ns - truth)[arrived]) <= {0, 100}  # 100 where a follow-up was lost
    stats = describe(streams["rtt"])
    assert stats["lost_forward"] == sum(out is None for out, _ in delays_ms)
    assert stats["lost_back"] == sum(out is not None and back is None for out, back in delays_ms)
    assert accounting.lost == stats["lost"]
    assert set(streams["send_lateness"].delay_ns) == {7}


def test_cards_with_clocks_of_their_own_give_the_time_between_cards():
    accounting, streams = simulate([(3, 1)] * 5, hardware=True)
    assert streams["rtt_wire"].delay_ns[:-1].tolist() == [4 * MS - 40] * 4
    assert set(accounting.timestamps().values()) == {"hardware"}
    assert streams["rtt_wire"].column("card_t1_ns")[0] == 110


def test_the_cards_stamp_is_the_third_that_the_kernel_gives():
    assert read_stamps([(1, 37, struct.pack("@6l", 1, 2, 0, 0, 3, 4))]) == (1_000_000_002, 3_000_000_004, None)


@pytest.mark.parametrize("held", [-5 * MS, 5 * MS])
def test_an_impossible_holding_time_is_not_subtracted_and_is_reported(held):
    accounting, streams = simulate([(1, 1)] * 3, held=held)
    assert set(streams["rtt"].delay_ns) == {2 * MS + 900}
    assert codes(accounting.notes()) == {"reflector-stamps"}


def test_sequence_numbers_wrap_on_the_wire_and_not_in_the_run():
    _, streams = simulate([(15, 15)] * 6, first_number=2**31 - 3)
    assert streams["rtt"].column("seq").tolist() == list(range(2**31 - 3, 2**31 + 3))
    assert not streams["rtt"].lost.any()


def test_losses_are_forgotten_after_a_minute_and_a_later_reply_still_counts():
    accounting, streams = simulate([(1, 100_000), *[(1, 1), (1, None), (None, None)] * 5000])
    assert len(accounting._overdue) < 60 * 100
    assert len(accounting._follow_ups) <= 1024
    assert streams["rtt"].delay_ns[0] == pytest.approx(100_001 * MS, abs=1000)
