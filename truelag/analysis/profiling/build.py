"""Making a profile: which streams become which channels, and what its maker should be told."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from truelag.analysis.findings.analyse import check_has_delays, findings_of
from truelag.analysis.profiling.align import Pick, fit
from truelag.analysis.profiling.holdout import HeldOut, held_out, mismatch
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.summary import describe
from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.channel_json import labels_of
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.finding_catalogue import Effect
from truelag.core.findings import Finding, codes_with, warnings_first
from truelag.core.profile import Profile
from truelag.core.recording import provenance
from truelag.core.run import Run
from truelag.core.units import format_duration


class Made(NamedTuple):
    profile: Profile
    held_out: dict[str, HeldOut | None]  # by stream
    findings: list[Finding]
    shown: dict[str, float | None]  # the streams whose held-out figures say something new, with their error bounds

    def to_json(self) -> dict[str, Any]:
        channels = {
            name: {**labels_of(channel), "reduced": bool(channel.segments), **channel.summary()}
            for name, channel in self.profile.items()
        }
        return {"channels": channels, "held_out": self.held_out, "findings": [one._asdict() for one in self.findings]}


def make_profile(
    runs: Sequence[Run], channels: Sequence[str] = (), splits: Sequence[str] = (), additions: Sequence[str] = ()
) -> Made:
    """`channels` are like `action=rtt`, and `splits` like `observation,action=rtt`. With neither, all streams,
    or only its two channels where there is a chain.

    `additions` are like `action=5ms`.
    """
    for run in runs:
        check_has_delays(run)
    streams = _streams_by_label(runs)
    asked = [_parse(text, "--channel", streams) for text in channels] + [
        _parse(text, "--split", streams) for text in splits
    ]
    asked = asked or _of_chains(streams) or [((label,), label) for label, one in streams.items() if one.stream.is_delay]
    asked = asked or _of_wakeups(streams)
    if not asked:
        raise TruelagError(
            f"{runs[0].source}: holds no delays to replay. Record a loop with spans, or name a stream with --channel."
            + " To follow its marks, give it to `truelag chain -o` first."
            * any(":mark:" in key for key in runs[0].tables)
        )
    for name, times in Counter(name for names, _ in asked for name in names).items():
        if times > 1:
            raise TruelagError(f"The channel {name!r} is named twice. Give each --channel and --split its own names.")
    sources = [{"name": run.name, "created": run.info.get("created")} for run in runs]
    picks = [streams[label]._replace(names=names) for names, label in asked]
    amounts = [_addition(text, picks) for text in additions]
    with step(0.45, "fitting the profile"):
        profile = fit(picks, {**provenance(), "sources": sources}, additions=amounts)

    judged: dict[str, HeldOut | None] = dict.fromkeys(label for _, label in asked)
    findings = [note for run in runs for note in run.notes if not run.clock_log or note not in run.clock_log.notes]
    for label in judged:
        stream = streams[label].stream
        alone = stream.details.get("same_messages_as") not in judged
        with step(0.4 / len(judged), f"{label}: testing it on the second half"):
            judged[label] = held_out(streams[label])
        with step(0.1 / len(judged), label):
            stats = describe(stream, with_age=False)
        with step(0.05 / len(judged), label):
            found = findings_of(stream, stats, alone=alone, unwanted=codes_with(Effect.REPLAYED))
        if alone:
            found += mismatch(judged[label])
        findings += [finding._replace(stream=label) for finding in found]
    findings += _counted_twice(profile) if channels else []
    findings += _about_channels(profile)
    chosen = {label: streams[label].stream for label in judged}
    shown = {
        label: one.error_bound_s for label, one in chosen.items() if one.details.get("same_messages_as") not in judged
    }
    return Made(profile, judged, warnings_first(findings), shown)


def _streams_by_label(runs: Sequence[Run]) -> dict[str, Pick]:
    """A stream's label is its name or, where sources share that, `SOURCE:NAME` with the source as it was given."""
    uses = Counter(name for run in runs for name in run)
    return {
        name if uses[name] == 1 else f"{run.source}:{name}": Pick((), run, stream)
        for run in runs
        for name, stream in run.items()
    }


def _of_chains(streams: dict[str, Pick]) -> list[tuple[tuple[str, ...], str]]:
    """Those of a single chain are called by their roles."""
    roles = {label: pick.stream.details.get("role") for label, pick in streams.items()}
    roles = {label: role for label, role in roles.items() if role in (OBSERVATION, ACTION)}
    is_single = len(set(roles.values())) == len(roles)
    return [((str(role) if is_single else label,), label) for label, role in roles.items()]


def _of_wakeups(streams: dict[str, Pick]) -> list[tuple[tuple[str, ...], str]]:
    """Another tool's file has nothing but lateness, and begins with that of all its threads."""
    labels = [label for label, pick in streams.items() if pick.stream.origin == "imported"]
    return [((label,), label) for label in labels[:1]]


def _parse(text: str, flag: str, streams: dict[str, Pick]) -> tuple[tuple[str, ...], str]:
    left, equals, label = text.partition("=")
    names = tuple(name.strip() for name in left.split(",")) if flag == "--split" else (left,)
    if not all(names) or (flag == "--split" and len(names) != 2):
        example = "observation,action=rtt" if flag == "--split" else "action=rtt"
        raise TruelagError(f"{flag}: {text!r} should be like {flag} {example}.")
    if not equals:
        main = [
            label
            for label, (_, _, stream) in streams.items()
            if stream.is_delay and "same_messages_as" not in stream.details
        ]
        if left not in streams and len(main) != 1:
            raise TruelagError(
                f"{flag} {text}: say which stream, like {text}=STREAM. Choose from: {', '.join(streams)}."
            )
        label = left if left in streams else main[0]
    if label not in streams:
        raise UnknownNameError(f"{flag} {text}", "stream", label, streams)
    return names, label


def _addition(text: str, picks: Sequence[Pick]) -> tuple[str, str]:
    name, _, amount = text.partition("=")
    if not amount:
        raise TruelagError(f"--add: {text!r} should be like --add action=5ms, or --add action=response.json.")
    if name not in (names := [name for pick in picks for name in pick.names]):
        raise UnknownNameError(f"--add {text}", "channel", name, names)
    return name, amount


def _counted_twice(profile: Profile) -> list[Finding]:
    return [
        Finding("round-trip-twice", "warning", message)
        for one, other in itertools.combinations(profile.values(), 2)
        if (message := other.double_count_warning(one))
    ]


def _about_channels(profile: Profile) -> list[Finding]:
    findings = []
    for name, channel in profile.items():
        if channel.assumed:
            findings.append(Finding("assumed", "info", f"Assumed, not measured: {channel.assumed}.", name))
        if channel.segments:
            stored = format_duration(channel.duration_s * channel.starts[-1] / channel.ticks)
            message = f"To fit in 2 MB, {stored} of weighted segments stand for {format_duration(channel.duration_s)}."
            findings.append(Finding("reduced", "info", message, name))
    return findings
