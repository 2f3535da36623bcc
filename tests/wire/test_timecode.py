from hypothesis import given
from hypothesis import strategies as st

from truelag.wire.timecode import HOST_IDS, LATE_WRAP_MS, Code, format_code, parse_code

CODES = st.builds(
    Code,
    st.integers(0, 4 * 10**12 - 1),
    st.integers(4, 500),
    st.integers(20, 999),
    st.integers(0, LATE_WRAP_MS - 1),
    st.integers(0, HOST_IDS - 1),
)


def test_the_text_is_fixed():
    assert format_code(Code(1_800_000_000_123, 15, 60, 7, 424242)) == "7118000000001230150600000742424251"


@given(CODES, st.integers(0, 33), st.integers(1, 9))
def test_a_code_is_read_back_unless_a_digit_is_wrong(code, place, change):
    text = format_code(code)
    assert parse_code(text) == code
    assert parse_code(f"{text[:place]}{(int(text[place]) + change) % 10}{text[place + 1 :]}") is None


@given(st.text())
def test_other_text_is_no_code(text):
    assert parse_code(text) is None
