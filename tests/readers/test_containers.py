"""Read the same table from every container, and join two tables."""

import bz2
import datetime
import gzip
import json
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import cli_json, codes, refusal

import truelag

EPOCH = 1_721_642_269_447_000_001
TABLE = pd.DataFrame({"seq": [0, 1, 3], "sent": EPOCH + np.array([0, 10**7, 3 * 10**7])})
TABLE["received"] = TABLE["sent"] + [1_500_001, 20_000_002, 3_250_003]
CSV = TABLE.to_csv(index=False).encode()
COMPRESSORS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": zstandard.ZstdCompressor().compress,
}


def matches_table(path, **options):
    """Return whether a file gives the delays and the loss of TABLE."""
    (stream,) = truelag.load(path, **options).values()
    return (stream.delay_ns[~stream.lost].tolist(), stream.lost.sum()) == ([1_500_001, 20_000_002, 3_250_003], 1)


@pytest.mark.parametrize("packing", COMPRESSORS)
def test_compressed_whole_in_parts_and_cut_off(write, packing):
    pack = COMPRESSORS[packing]
    assert matches_table(write(pack(CSV)))
    assert matches_table(write(pack(CSV[:30]) + pack(CSV[30:])))
    with pytest.raises(truelag.TruelagError, match="cut off"):
        truelag.load(write(pack(CSV)[:-9]))


@pytest.mark.parametrize("packing", ["gz", "zst"])
def test_a_bomb_is_refused(write, packing):
    with pytest.raises(truelag.TruelagError, match="unpacks to over"):
        truelag.load(write(COMPRESSORS[packing](bytes(1 << 24)) * 20))


def test_standard_input(write):
    with write(gzip.compress(CSV)).open("rb") as piped:
        assert cli_json("stats", "-", stdin=piped) == cli_json("stats", write(CSV, "plain.csv"))
    assert "standard input: it is empty" in refusal("stats", "-", input="")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_mark(write, encoding):
    assert matches_table(write(CSV.decode(), encoding=encoding))


def test_json_lines_keep_every_nanosecond(write):
    rows = [{key: int(value) for key, value in row.items()} for _, row in TABLE.iterrows()]
    assert matches_table(write("".join(f"{json.dumps(row)}\n" for row in rows)))
    assert matches_table(write(json.dumps(rows)))
    line = '{{"seq": {seq}, "sent": {sent}e-9, "note": "a", "received": {received}e-9}}\n'
    assert matches_table(write("".join(line.format(**row) for row in rows)))


@pytest.mark.parametrize("as_dates", [False, True])
def test_parquet(tmp_path, as_dates):
    dates = {name: pd.to_datetime(TABLE[name], utc=True) for name in ("sent", "received")}
    TABLE.assign(**dates if as_dates else {}).to_parquet(tmp_path / "log")
    assert matches_table(tmp_path / "log")


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "log.xlsx"
    times = [datetime.datetime(2024, 7, 22, 10, 0, second) for second in range(3)]
    for row in (["Wi-Fi, second floor"], [], ["Sent", "Latency (ms)"], *zip(times, (1.5, None, 3.25))):
        book.active.append(row)
    book.create_sheet("Notes").append(["nothing"])
    book.save(path)
    table = truelag.load(path)["delay"].to_pandas()
    np.testing.assert_array_equal(table.delay_s, [0.0015, np.nan, 0.00325])
    assert np.diff(table.sent_ns).tolist() == [10**9] * 2
    cable = book.create_sheet("Cable")
    cable["A1"], cable["A2"] = "rtt_ms", 7
    book.save(path)
    assert "--sheet: Sheet, Cable" in refusal("stats", path)
    assert cli_json("stats", path, "--sheet", "Cable")["streams"]["rtt"]["max_s"] == 0.007


@pytest.mark.parametrize(
    ("column", "doubts"),
    [
        ([0.0015, 0.002, 0.00325], set()),
        ([0.0015, "# moved the antenna", 0.002, "delay", 0.00325], set()),
        ([0.0015, None, 0.002, 0.00325], {"skipped-lines"}),
        ([None, 0.0015, 0.002, 0.00325], {"skipped-lines"}),
        ([0.0015, 0.002, 0.00325, None], {"skipped-lines"}),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_empty_rows_in_a_workbook_of_one_column_are_named(tmp_path, column, doubts, place):
    pd.DataFrame({"delay": column}).to_excel(tmp_path / "log.xlsx", index=False, startcol=place)
    stream = truelag.load(tmp_path / "log.xlsx", unit="s")["delay"]
    assert (stream.delay_ns.tolist(), codes(stream.notes)) == ([1_500_000, 2_000_000, 3_250_000], doubts)


def test_a_row_of_nan_is_named_and_rows_that_only_have_a_format_are_not(tmp_path):
    pd.DataFrame({"delay_ms": [1.2, None, 5.3], "size": [8, None, 8]}).to_excel(tmp_path / "nan.xlsx", index=False)
    assert "1 empty row, from row 3" in truelag.load(tmp_path / "nan.xlsx")["delay"].notes[0].message
    book = openpyxl.Workbook()
    for row, value in enumerate(["delay_ms", 1.2, 5.3, None, None], 1):
        book.active.cell(row, 1, value).number_format = "0"
    book.save(tmp_path / "formatted.xlsx")
    stream = truelag.load(tmp_path / "formatted.xlsx")["delay"]
    assert (stream.delay_ns.tolist(), stream.notes) == ([1_200_000, 5_300_000], ())


@pytest.mark.parametrize(("lost_at_first", "hours"), [([], 0), ([np.nan] * 300, 0), ([-1], 0), ([], 13), ([], 30)])
def test_a_timedelta_that_pandas_saved_in_days_is_refused_only_where_it_is_used(tmp_path, lost_at_first, hours):
    delays_ms, path = [*lost_at_first, 1.5, 2, 3.25], tmp_path / "log.xlsx"
    spans = [*lost_at_first, *(datetime.timedelta(hours=hours, milliseconds=one) for one in delays_ms[-3:])]
    pd.DataFrame({"spare": spans, "a_ms": delays_ms, "b_s": spans}).to_excel(path)
    assert truelag.load(path, delay="a_ms")["delay"].delay_ns[-1] == 3_250_000
    with pytest.raises(truelag.TruelagError, match=r"column 'b_s': seems to be in days.*total_seconds"):
        truelag.load(path, delay="b_s")


@given(st.lists(st.none() | st.integers(1, 10**8), min_size=1, max_size=30), st.sampled_from(["{}", "{:x}a", "id-{}"]))
def test_two_files_are_joined_on_their_ids(write, delays, label):
    rows = [(label.format(7 * at), EPOCH + at * 10**7, delay) for at, delay in enumerate([5, *delays, 5])]
    sent = write("id,sent\n" + "".join(f"{key},{time}\n" for key, time, _ in rows), "sent.csv")
    arrivals = sorted((time + delay, key) for key, time, delay in rows if delay)
    received = write("Received;ID\n" + "".join(f"{time};{key}\n" for time, key in arrivals), "received.csv")
    stream = truelag.load(sent, join=received)["delay"]
    assert np.where(stream.lost, None, stream.delay_ns).tolist() == [delay for *_, delay in rows]


def test_files_that_do_not_join(write):
    sent = write("id,sent\n" + "".join(f"{at},{EPOCH + at}\n" for at in range(9)), "sent.csv")
    received = write("id,received\n" + "".join(f"{at + 50},{EPOCH + at}\n" for at in range(9)), "received.csv")
    assert "--join" in refusal("stats", sent)
    assert "--seq" in refusal("stats", sent, "--join", received)
    assert "sender's file first" in refusal("stats", received, "--join", sent)


def test_stamps_that_a_spreadsheet_rounded(write):
    rounded = "".join(f"{EPOCH // 10**6 + at * 50},{EPOCH // 10**6 + at * 50 + at % 2}\n" for at in range(9))
    assert "coarse-stamps" in codes(truelag.load(write(f"sent,received\n{rounded}"))["delay"].notes)
    assert "spreadsheet" in refusal("stats", write("sent,received\n" + "1.72164E+18,1.72164E+18\n" * 9))
