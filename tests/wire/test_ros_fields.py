"""Check the rule that finds a message type's stamp, against a real serialiser and in both readers' terms."""

import struct

import pytest
from bags import build_message
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from truelag.readers.bags.batch import Channel
from truelag.readers.bags.types import find_field_offsets
from truelag.wire.ros import KNOWN_OFFSETS
from truelag.wire.ros_fields import locate_fields

TIME = "int32 sec\nuint32 nanosec"
IN_RCLPY = {"bool": "boolean", "float32": "float", "float64": "double"}
NUMBERS = ("bool", "uint8", "int16", "uint32", "int64", "float32", "float64")


def stamp_offsets(name, **definitions):
    """Return where a bag's reader and the live probe find the stamp of `lab/NAME`, from these definitions."""

    def fields_of(kind):
        """Spell the fields as rclpy's `get_fields_and_field_types` does."""
        for line in definitions[kind.rpartition("/")[2]].splitlines():
            element, _, field = line.partition(" ")
            element, bracket, length = element.partition("[")
            element = f"lab/{element}" if element in definitions else IN_RCLPY.get(element, element)
            yield field, f"sequence<{element}>" if length == "]" else element + bracket + length

    text = definitions[name] + "".join(
        f"\n{'=' * 80}\nMSG: lab/{other}\n{body}" for other, body in definitions.items() if other != name
    )
    in_bag, is_guess = find_field_offsets(Channel("/topic", f"lab/msg/{name}", "cdr", text), b"")
    assert not is_guess
    return in_bag.stamp, locate_fields(f"lab/msg/{name}", lambda kind: list(fields_of(kind))).stamp


@pytest.mark.parametrize(
    ("fields", "offset"),
    [
        ("TimeSpec stamp\nuint32 error_code", KNOWN_OFFSETS["unitree_go/msg/SportModeState"].stamp),
        ("uint32 fsm_id\nuint32 fsm_mode", None),
        ("float64 stamp\nstring firmware_version", None),
        ("uint8 mode\nTimeSpec stamp", 8),
        ("OwnHeader header", 8),
        ("string name\nTimeSpec stamp", None),
        ("uint8[] data\nTimeSpec stamp", None),
        ("TimeSpec[2] stamp", None),
        ("TimeVal stamp", None),
        ("State again\nTimeSpec stamp", None),
    ],
    ids=[
        "Go2's SportModeState",
        "G1's",
        "Go2's LidarState",
        *("aligned", "own header", "string", "sequence", "array", "microseconds", "loop"),
    ],
)
def test_a_bag_and_a_live_topic_have_their_stamp_in_one_place(fields, offset):
    others = {"TimeSpec": TIME, "TimeVal": "int32 sec\nuint32 usec", "OwnHeader": "uint16 id\nTimeSpec stamp"}
    assert stamp_offsets("State", State=fields, **others) == (offset, offset)


FIELDS = st.lists(st.tuples(st.sampled_from(NUMBERS), st.sampled_from(["", "[1]", "[3]"])), min_size=1, max_size=4)


@settings(max_examples=25)
@given(FIELDS, FIELDS, st.sampled_from(["", "[2]"]))
def test_the_stamp_is_where_a_serialiser_puts_it(outer, inner, repeats):
    def text(fields):
        return "\n".join(f"{kind}{length} f{at}" for at, (kind, length) in enumerate(fields))

    definitions = {"TimeSpec": TIME, "Part": text(inner), "State": f"{text(outer)}\nPart{repeats} part\nTimeSpec stamp"}
    store = get_typestore(Stores.EMPTY)
    for name, body in definitions.items():
        store.register(get_types_from_msg(body, f"lab/msg/{name}"))
    message = build_message(store, "lab/msg/State", {"stamp": {"sec": 0x1A2B3C4D, "nanosec": 7}})
    offset = bytes(store.serialize_cdr(message, "lab/msg/State")).index(struct.pack("<iI", 0x1A2B3C4D, 7))
    assert stamp_offsets("State", **definitions) == (offset, offset)
