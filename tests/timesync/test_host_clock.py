import time

from truelag.timesync.host_clock import HostClock


def test_a_step_of_the_wall_clock_moves_neither_now_nor_converted_stamps(monkeypatch):
    clock = HostClock()
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() - 3600 * 10**9)
    before, stamp, after = clock.now(), time.time_ns(), clock.now()
    assert abs(before - stamp - 3600 * 10**9) < 10**9
    assert before - 10**6 < clock.from_wall(stamp) < after + 10**6
