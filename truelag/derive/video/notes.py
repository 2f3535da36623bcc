"""Word the findings on how well a camera's frames could be read."""

from __future__ import annotations

from typing import Iterator

from truelag.core.findings import Finding
from truelag.core.stream_info import VideoInfo
from truelag.core.units import SECOND, count_of, format_duration, format_share

_MAX_UNREADABLE, _MAX_REPEATED = 0.1, 0.01  # as shares of the frames, above which the user should act
_MIN_FREEZE_NS = SECOND // 2


def too_few_frames(count: int) -> Finding:
    """Return the warning for a recording that has no two frames with a delay."""
    message = f"The video has {count_of(count, 'frame')}, and fewer than two of them give a delay."
    remedy = "Check that the codes on the screen keep changing, and that the camera sees no other copy of them."
    return Finding("no-replies", "warning", message).with_remedy(remedy)


def display_delay_too_long(delay_ns: int) -> Finding:
    """Return the warning for a screen's delay that is longer than the whole path's."""
    message = (
        f"A display delay of {format_duration(delay_ns / SECOND)} exceeds the whole delay, so it was not taken out."
    )
    return Finding("unused-option", "warning", message).with_remedy("Check that value, and record again.")


def video_notes(video: VideoInfo, final_freeze_ns: int, *, is_bounded: bool) -> Iterator[Finding]:
    """Yield what the delays cover, and the findings on repeated and unreadable frames."""
    if video.display_delay_s is None:
        display = "It includes the screen's own delay, which --display-delay takes out."
    else:
        display = f"The screen's own {format_duration(video.display_delay_s)} was taken out."
    message = (
        "The delay runs from the middle of the exposure to the decoded frame. The screen's refresh and the exposure "
        f"leave it uncertain by ± {format_duration(video.interval_s)}. {display}"
    )
    if not is_bounded:
        message += " The screen is on another host: for a bound on its clock, name it as `publisher` in a lab file."
    yield Finding("video-interval", "info", message)
    if final_freeze_ns > _MIN_FREEZE_NS:
        message = (
            f"The time codes stood still for the last {format_duration(final_freeze_ns / SECOND)}, which is left out. "
            "Either the camera or the screen froze."
        )
        finding = Finding("incomplete-run", "warning", message, title="the picture froze until the end")
        yield finding.with_remedy("Check which of them still runs, and record again.")
    if video.repeated:
        share = video.repeated / video.frames
        message = f"{_describe_share(video.repeated, video)} repeated the picture before, and brought nothing new."
        finding = Finding("repeated-frames", "info", message).with_impact(video.frame_period_s / 2, share)
        remedy = "Look for a camera that is slower than its stream, as in dim light, or a link that stalls before it."
        yield finding._replace(severity="warning").with_remedy(remedy) if share > _MAX_REPEATED else finding
    if video.unreadable:
        message = f"{_describe_share(video.unreadable, video)} could not be timed. They do not count as lost."
        finding = Finding("unreadable-frames", "info", message)
        is_many = video.unreadable > _MAX_UNREADABLE * video.frames
        yield finding._replace(severity="warning").with_remedy(_unreadable_remedy(video)) if is_many else finding


def _unreadable_remedy(video: VideoInfo) -> str:
    """Return the remedy for the most common reason that frames gave no delay."""
    _, remedy = max(
        (video.skipped, "The probe fell behind: stop other work on its host, or lower the video's size."),
        (video.screen_late, "The screen was drawn late: stop other work on its host, or try `timecode --window`."),
        (
            video.unreadable - video.skipped - video.screen_late,
            "Keep the codes in view and in focus, and shorten the exposure or lengthen `timecode --step`. If the "
            "picture breaks up, the link loses packets.",
        ),
    )
    return remedy


def _describe_share(count: int, video: VideoInfo) -> str:
    return f"{count:,} of {video.frames:,} frames ({format_share(count / video.frames)})"
