"""Declare the probe that reads `truelag timecode` from a camera's frames."""

from __future__ import annotations

import re

from truelag.core.errors import TruelagError
from truelag.core.stream_info import FRAME_PERIOD, GLASS_TO_GLASS
from truelag.core.table_schemas import FRAMES, VIDEO_COLUMNS, TableSchema
from truelag.core.units import SECOND, parse_duration
from truelag.core.validation import TEXT, Rule
from truelag.probes.options import Option
from truelag.probes.spec import ExpectedStreams, NamePattern, ProbeSpec

INSTALL = "In truelag's clone, run: pip install '.[video]'"


def _is_display_delay(text: str) -> bool:
    try:
        return parse_duration(text, "") <= SECOND
    except TruelagError:
        return False


DISPLAY_DELAY: Option[str | None] = Option(
    "display_delay",
    TEXT,
    None,
    "Of video: the screen's own delay, which is taken out.",
    "D",
    limit=Rule("a duration of up to 1s, like 12ms", _is_display_delay),
)
VIDEO_OPTIONS: Option[str | None] = Option(
    "video_options",
    TEXT,
    None,
    "Of video: FFmpeg's input options, like video_size=1280x720,framerate=60.",
    "KEY=VALUE,...",
    limit=Rule("like video_size=1280x720,framerate=60", lambda text: bool(re.fullmatch(r"\w+=.+", text))),
)

VIDEO = ProbeSpec(
    scheme="video:",
    usage="video:SOURCE",
    noun="a camera",
    target=NamePattern(r"\S.*", "/dev/video0, video:rtsp://HOST/PATH or video:ros2:/TOPIC"),
    recorder="truelag.probes.video.recorder:record",
    options=(DISPLAY_DELAY, VIDEO_OPTIONS),
    tables=(TableSchema(FRAMES, VIDEO_COLUMNS),),
    feed_kind="video",
    derivation="truelag.derive.video.streams:derive_video",
    expect_streams=lambda *_: ExpectedStreams((GLASS_TO_GLASS, FRAME_PERIOD)),
    records_stages=False,
    takes_publisher=True,
    agent_refusal="An agent opens no camera, file or URL. Reach the host of a video probe by ssh.",
)
SPECS = (VIDEO,)
