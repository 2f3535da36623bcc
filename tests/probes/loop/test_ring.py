"""Test the reader of a loop's ring against a writer that the test controls."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from truelag import TruelagError
from truelag.probes.loop import memory
from truelag.probes.loop.reader import RingReader
from truelag.wire import ring

# A ring of version 1 with two slots, as programs that were compiled long ago will write it.
VERSION_1 = b"".join(
    [
        bytes.fromhex("747275656c616700 01000000 02000000 40420f0000000000 20a1070000000000 0700000000000000"),
        bytes.fromhex("2a000000 2b000000 0004000000000000 0100000000000000"),
        b"arm".ljust(63, b"\0") + b"\1",
        (b"policy".ljust(63, b"\0") + b"\1").ljust(256 * 64, b"\0"),
        bytes.fromhex("0000000000000000 0500000000000000 e803000000000000 8403000000000000 0100000000000000"),
        bytes.fromhex("0100000000000000 0000000000000000 f203000000000000 fc03000000000000 0200000000000000"),
    ]
)


class SmallRing:
    """Hold a small ring, with methods to write it and to read the numbers of its records."""

    def __init__(self, folder, capacity):
        self.memory = memory.create(ring.Header(1, capacity, 1000, 500, 0, 1, 1, "arm"), str(folder))
        (path,) = memory.rings_in(str(folder))
        self.reader, self.capacity, self.claimed = RingReader.open(path), capacity, 0
        os.unlink(path)

    def write(self, count):
        for _ in range(count):
            self.fill(self.claim())

    def claim(self):
        self.claimed += 1
        return self.claimed - 1

    def fill(self, at):
        ring.RECORD.pack_into(self.memory, ring.RECORDS_AT + at % self.capacity * 40, ring.TICK, at, at, at, at + 1)

    def read(self, **options):
        return [record[1] for record in self.reader.read(**options)]


def test_version_1_stays_readable(write):
    reader = RingReader.open(write(VERSION_1))
    assert reader.header == (1, 2, 1_000_000, 500_000, 7, 42, 43, "arm")
    assert reader.read(last=True) == [(ring.TICK, 5, 1000, 900, 1), (ring.SPAN, 0, 1010, 1020, 2)]
    assert (reader.name(0), reader.name(256), reader.state, reader.closed_ns) == ("policy", None, ring.CLOSED, 1024)


def test_a_newer_ring_is_refused_by_name_and_a_damaged_one_is_no_ring(write):
    with pytest.raises(TruelagError, match="'arm' writes version 2"):
        RingReader.open(write(VERSION_1[:8] + b"\2" + VERSION_1[9:]))
    for damaged in (b"", VERSION_1[:100], VERSION_1[:-1], b"\0" + VERSION_1[1:], VERSION_1[:12] + bytes(20000)):
        assert RingReader.open(write(damaged)) is None


@given(st.sampled_from([1, 7, 64, 1024, 1500]), st.lists(st.integers(0, 4000), max_size=8))
def test_every_record_is_read_once_or_counted_as_dropped(tmp_path_factory, capacity, bursts):
    small, seen = SmallRing(tmp_path_factory.getbasetemp(), capacity), []
    for burst in bursts:
        small.write(burst)
        seen += small.read()
    small.memory.close()
    seen += small.read(last=True)
    small.reader.close()
    assert seen == sorted(set(seen))
    assert len(seen) + small.reader.dropped == sum(bursts)
    assert (small.reader.dropped == 0) == (max(bursts, default=0) <= capacity)
    assert seen[-1:] == list(range(sum(bursts)))[-1:]


def test_a_record_whose_fields_show_only_after_a_barrier_is_not_read_stale(tmp_path, monkeypatch):
    """On ARM, a reader's loads may pair a new stamp with old fields until it has passed a barrier."""
    small = SmallRing(tmp_path, 64)
    ring.RECORD.pack_into(small.memory, ring.RECORDS_AT, ring.TICK, 99, 99, 99, 1)
    at_each_barrier = iter([lambda: None, lambda: small.fill(0)])
    monkeypatch.setattr("truelag.probes.loop.reader.order_accesses", lambda: next(at_each_barrier, lambda: None)())
    assert small.read() + small.read() == [0]


def test_a_slot_that_a_slow_thread_has_claimed_is_waited_for(tmp_path):
    small = SmallRing(tmp_path, 64)
    small.write(2)
    slow = small.claim()
    small.write(2)
    assert [small.read(), small.read()] == [[0, 1], []]
    small.fill(slow)
    assert (small.read(), small.reader.dropped) == ([2, 3, 4], 0)


@pytest.mark.parametrize("last", [False, True])
def test_a_slot_that_is_never_filled_is_given_up(tmp_path, last):
    small = SmallRing(tmp_path, 64)
    small.claim()
    small.write(2)
    assert [number for _ in range(1 if last else 20) for number in small.read(last=last)] == [1, 2]
    assert small.reader.dropped == 1


def test_a_writer_that_is_gone_is_told_from_one_that_is_idle(tmp_path):
    small = SmallRing(tmp_path, 64)
    assert small.reader.state == ring.OPEN
    small.memory.close()
    assert small.reader.state is None
