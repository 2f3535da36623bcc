"""Read the time codes in rendered frames, whose true exposure is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import film, to_ns, video_run

from truelag import TruelagError
from truelag.core.units import MS

HARD_VIEWS = {
    "blur": {"blur_px": 1.8},
    "noise": {"noise": 25},
    "perspective": {"yaw_deg": 45},
    "a refresh in mid-frame": {"readout_ms": 30, "exposure_ms": 1, "roll_deg": 15},
    "a rolling shutter along the row": {"readout_ms": 25, "roll_deg": 90, "fill": 0.7},
    "an exposure of two refreshes": {"exposure_ms": 33},
    "a small image": {"size": (320, 240), "fill": 0.95},
    "everything": {"blur_px": 1.2, "noise": 8, "yaw_deg": 25, "roll_deg": 10, "readout_ms": 20, "exposure_ms": 16},
}


@pytest.fixture(scope="module")
def codes(extra):
    extra("zxingcpp")
    return extra("truelag.probes.video.codes")


@pytest.fixture(scope="module")
def camera(extra, codes):
    return extra("cameras").Camera


@pytest.fixture(scope="module")
def raw_to_grey(extra):
    extra("av")
    return extra("truelag.probes.video.ros_source").raw_to_grey


@pytest.mark.parametrize("view", HARD_VIEWS)
def test_every_frame_is_read_and_its_interval_holds_the_truth(codes, camera, view):
    exposed_ms = 1000 + 36.3 * np.arange(24)
    table = film(exposed_ms, exposed_ms + 100)
    for row, time_ms in enumerate(exposed_ms):
        oldest, *_, newest = 2 * codes.read_codes(camera(**HARD_VIEWS[view]).frame(time_ms, seed=row))
        table["oldest_ns"][row], table["newest_ns"][row] = oldest.time_ms * MS, newest.time_ms * MS
    stream = video_run(table)["glass_to_glass"]
    assert len(stream) == 24
    assert np.all((stream.column("low_ns") <= 100 * MS) & (stream.column("high_ns") >= 100 * MS))
    assert np.all(np.abs(stream.sent_ns - to_ns(exposed_ms)) < 5 * MS)


@pytest.mark.parametrize(
    ("view", "gain", "lift", "advice"),
    [
        ({}, 0, 2, "lens cap"),
        ({}, 0, 250, "overexposed"),
        ({"size": (160, 120), "blur_px": 1}, 1, 0, "160 pixels wide"),
        ({"exposure_ms": 300}, 1, 0, "--step 50ms"),
        ({"fill": 0.1}, 1, 0, "span over half"),
    ],
)
def test_an_unreadable_frame_gets_advice_that_fits(codes, camera, view, gain, lift, advice):
    image = (camera(**view).frame(1000) * gain + lift).astype(np.uint8)
    assert not codes.read_codes(image)
    assert advice in codes.what_to_adjust(image)


def test_codes_are_read_by_the_zxing_that_python_3_8_gets(codes, camera, monkeypatch):
    read = codes.zxingcpp.read_barcodes
    assert "try_invert" in read.__doc__
    monkeypatch.setattr(codes.zxingcpp, "read_barcodes", lambda image, formats: read(image, formats))
    assert codes.read_codes(camera().frame(1000))


def test_a_longer_step_makes_a_long_exposure_readable(codes, camera):
    assert not codes.read_codes(camera(exposure_ms=150).frame(1000))
    assert codes.read_codes(camera(exposure_ms=150, step_ms=50).frame(1000))


def test_a_mirror_image_is_read_and_a_foreign_code_is_ignored(codes, camera, extra):
    zxing, image = extra("zxingcpp"), camera().frame(1000)
    expected = codes.read_codes(image)
    label = np.array(zxing.write_barcode_to_image(zxing.create_barcode("7" * 34, zxing.BarcodeFormat.QRCode), 3))
    image[: len(label), : len(label)] = label
    assert len(zxing.read_barcodes(image)) > len(expected) >= 3
    assert codes.read_codes(image) == codes.read_codes(image[:, ::-1].copy()) == expected


@pytest.mark.parametrize(
    ("encoding", "pixel"),
    [
        ("mono8", lambda grey: [grey]),
        ("bgr8", lambda grey: [0 * grey, grey, 0 * grey]),
        ("rgba8", lambda grey: [grey, grey, grey, 0 * grey]),
        ("yuv422", lambda grey: [0 * grey, grey]),
        ("yuv422_yuy2", lambda grey: [grey, 0 * grey]),
        ("mono16", lambda grey: [grey << 2, grey >> 6]),
        ("bayer_rggb8", lambda grey: [grey >> (np.indices(grey.shape).sum(axis=0) % 2).astype(np.uint8)]),
    ],
)
def test_each_ros_encoding_is_read_with_padded_rows(codes, camera, raw_to_grey, encoding, pixel):
    grey = camera().frame(1000)
    rows = np.pad(np.stack(pixel(grey), axis=2).reshape(480, -1), ((0, 0), (0, 6)))
    message = SimpleNamespace(
        encoding=encoding, height=480, width=640, step=rows.shape[1], is_bigendian=0, data=rows.tobytes()
    )
    assert codes.read_codes(raw_to_grey(message)) == codes.read_codes(grey)


@given(
    encoding=st.sampled_from(["mono8", "mono16", "rgb8", "yuyv", "nv12", "bayer_grbg8", "16UC1", ""]),
    sizes=st.tuples(*[st.integers(0, 9) | st.just(2**32 - 1)] * 3),
    data=st.binary(max_size=90),
)
def test_any_image_message_is_read_or_refused(codes, raw_to_grey, encoding, sizes, data):
    height, width, step = sizes
    try:
        image = raw_to_grey(
            SimpleNamespace(encoding=encoding, height=height, width=width, step=step, is_bigendian=1, data=data)
        )
    except TruelagError:
        return
    assert not codes.read_codes(image)
