"""Check how bytes become text."""

import pytest

import truelag
from truelag.core.files import decode_text, hide_passwords

TEXTS = ["k", "sésame\r\n", "delay (µs)\n5\n", "robot\u2019s Verzögerung;Größe\n", "d\n" + "5 ms\n" * 60_000 + "7 µs\n"]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
def test_unicode_with_and_without_a_byte_order_mark(text, encoding, mark):
    assert decode_text((mark + text).encode(encoding)) == text


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_windows_1252(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(("stray", "character"), [(b"\xe9", "é"), (b"\xff", "ÿ"), (b"\xc2", "Â"), (b"\x81", "\ufffd")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_stray_byte_changes_no_other_character(stray, character, encoding):
    assert decode_text("µs".encode(encoding) + stray + "µs".encode()) == f"µs{character}µs"


def test_a_stray_byte_changes_no_character_at_any_distance():
    for gap in (" " * count for count in range(5000)):
        assert decode_text(b"\xe9" + f"{gap}µs".encode()) == f"é{gap}µs"


def test_a_character_that_is_cut_off_in_utf_16_is_marked():
    assert decode_text("125".encode("utf-16")[:-1]) == "12\ufffd"


@pytest.mark.parametrize("count", [2, 3, 5000])
def test_a_truncated_logs_leading_zeros_are_not_taken_for_an_encoding(count, write):
    (stream,) = truelag.load(write(bytes(count) + "rtt (µs)\n5\n7\n".encode())).values()
    assert stream.delay_ns.tolist() == [5000, 7000]


def test_no_bytes():
    assert decode_text(b"") == ""


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("video:rtsp://admin:p@ss/w@10.0.0.2:554/main", "video:rtsp://admin:***@10.0.0.2:554/main"),
        ("video:http://cam/mjpeg?user=me&pwd=1234&size=2", "video:http://cam/mjpeg?user=me&pwd=***&size=2"),
        ("video:rtsp://cam/user=admin_password=a_b_channel=1", "video:rtsp://cam/user=admin_password=***"),
        ("mode=caller,passphrase=1234", "mode=caller,passphrase=***"),
        ("video:rtsp://cam:554/main", "video:rtsp://cam:554/main"),
        ("--key=lab.key", "--key=lab.key"),
    ],
)
def test_passwords_are_hidden(given, shown):
    assert hide_passwords(given) == shown
