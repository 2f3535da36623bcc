"""Take dates with no time zone as local time, beside epoch timestamps."""

import datetime

import pytest

import truelag
from truelag.core.units import MS


@pytest.mark.parametrize(("hours", "zone"), [(9, "UTC+09:00"), (-3.5, "UTC-03:30")])
def test_rosbag_to_csv_s_dates_are_in_local_time(write, hours, zone):
    local = datetime.timezone(datetime.timedelta(hours=hours))
    dates = (datetime.datetime.fromtimestamp(1_781_000_000 + row, local) for row in range(9))
    rows = "".join(f"{date:%Y/%m/%d/%H:%M:%S}.007000,{int(date.timestamp())},0\n" for date in dates)
    path = write("time,.header.stamp.secs,.header.stamp.nsecs\n" + rows)
    stream = truelag.load(path)["delay"]
    assert stream.delay_ns.tolist() == [7 * MS] * 9
    assert any(zone in note.message for note in stream.notes)
    corrected = (truelag.load(path, clock_offset=sign * hours * 3600)["delay"].delay_ns[0] for sign in (1, -1))
    assert 7 * MS in corrected
