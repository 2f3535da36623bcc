"""Build a profile: choose which streams become which channels, and collect the findings about it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from truelag.analysis.findings.analyse import check_has_delays, findings_of
from truelag.analysis.findings.measurement import warn_if_short
from truelag.analysis.findings.verdict import rank
from truelag.analysis.motion.constant_delays import parse_addition
from truelag.analysis.profiling.align import NO_DELAYS_IN_EVENTS, Pick, fit, is_loss_unknown
from truelag.analysis.profiling.fidelity import check_ages
from truelag.analysis.profiling.holdout import HeldOut, held_out, mismatch_findings
from truelag.analysis.profiling.robots import robot_findings, robot_of
from truelag.analysis.stats.channels import summarise_channel
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.summary import describe
from truelag.core.assumptions import DEAD_TIME, lower_bound_in
from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.finding_catalogue import Effect
from truelag.core.findings import Finding, codes_with
from truelag.core.profile import Profile
from truelag.core.recording import provenance
from truelag.core.run import Run
from truelag.core.units import format_duration
from truelag.derive.dds.unitree_info import RobotInfo
from truelag.derive.dds.unitree_joining import joined
from truelag.wire.ros import TRANSFORM_TYPES


class BuiltProfile(NamedTuple):
    """Hold a new profile, with its held-out test and its findings."""

    profile: Profile
    held_out: dict[str, HeldOut | None]  # by stream
    findings: list[Finding]
    shown: dict[str, float | None]  # the streams whose held-out statistics are worth showing, with their error bounds
    robots: Sequence[RobotInfo] = ()  # those whose chains the channels come from

    def to_json(self) -> dict[str, object]:
        """Return what `truelag profile` prints with --json."""
        channels = {name: summarise_channel(channel) for name, channel in self.profile.items()}
        return {"channels": channels, "held_out": self.held_out, "findings": [one.to_json() for one in self.findings]}


def make_profile(
    runs: Sequence[Run], channels: Sequence[str] = (), splits: Sequence[str] = (), additions: Sequence[str] = ()
) -> BuiltProfile:
    """Build a profile from the runs, and test it against their ages and on the second half of each stream.

    `channels` are like `action=rtt`, `splits` like `observation,action=rtt`, and `additions` like `action=5ms`. With
    neither channels nor splits, every stream becomes a channel, or only a chain's observation and action.
    """
    runs = joined(runs)
    for run in runs:
        check_has_delays(run)
        if run and all(stream.info.is_event_log for stream in run.values()):
            raise TruelagError(f"{run.source}: {NO_DELAYS_IN_EVENTS}")
    streams = _streams_by_label(runs)
    asked = [_parse_channel(text, "--channel", streams) for text in channels] + [
        _parse_channel(text, "--split", streams) for text in splits
    ]
    asked = asked or _chain_channels(streams) or _delay_channels(streams) or _wakeup_channels(streams)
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
    amounts = [_parse_addition(text, picks) for text in additions]
    with step(0.4, "fitting the profile"):
        profile = fit(picks, {**provenance(), "sources": sources}, additions=amounts)
    added_ns: Counter[str] = Counter()
    for name, amount in amounts:
        added_ns[name] += parse_addition(amount, "--add")[0]
    with step(0.1, "replaying it against the measured age"):
        check_ages(picks, profile, added_ns)

    held_out_by_stream: dict[str, HeldOut | None] = dict.fromkeys(label for _, label in asked)
    findings = [note for run in runs for note in run.notes if not run.clock_log or note not in run.clock_log.notes]
    for label in held_out_by_stream:
        stream = streams[label].stream
        alone = stream.info.same_messages_as not in held_out_by_stream
        with step(0.35 / len(held_out_by_stream), f"{label}: testing it on the second half"):
            held_out_by_stream[label] = held_out(streams[label])
        with step(0.1 / len(held_out_by_stream), label):
            stats = describe(stream, with_age=False)
        with step(0.05 / len(held_out_by_stream), label):
            found = findings_of(stream, stats, alone=alone, unwanted=codes_with(Effect.REPLAYED))
        # A profile holds no stall that its recording did not, so a short one matters more here than in `stats`.
        # A robot's channel may hold only microseconds, so it is too short only if it has harmful stalls.
        found = found if robot_of(streams[label]) else warn_if_short(found)
        if alone:
            found += mismatch_findings(held_out_by_stream[label])
        if is_loss_unknown(stream) and all(finding.code != "loss-unknown" for finding in found):
            message = "The source cannot show whether messages were lost, so replay may lack losses that the robot has."
            found.append(Finding("loss-unknown", "info", message))
        findings += [finding._replace(stream=label) for finding in found]
    findings += _double_count_findings(profile) if channels else []
    robots = {label: robot for label in held_out_by_stream if (robot := robot_of(streams[label]))}
    findings += [one for one in channel_findings(profile) if one.code != "lower-bound" or not robots]
    findings += robot_findings([streams[label] for label in robots])
    if robots and any(DEAD_TIME in (channel.assumed or "") for channel in profile.values()):
        message = "A dead time from a capture has the link's floor both ways. With one, leave out --floor."
        findings.append(Finding("assumed", "info", message))
    chosen = {label: streams[label].stream for label in held_out_by_stream if label not in robots}
    shown = {
        label: one.error_bound_s for label, one in chosen.items() if one.info.same_messages_as not in held_out_by_stream
    }
    distinct = list({id(robot): robot for robot in robots.values()}.values())
    return BuiltProfile(profile, held_out_by_stream, rank(findings), shown, distinct)


def _streams_by_label(runs: Sequence[Run]) -> dict[str, Pick]:
    """Return every stream by its label: its name or, where sources share that name, `SOURCE:NAME`."""
    uses = Counter(name for run in runs for name in run)
    return {
        name if uses[name] == 1 else f"{run.source}:{name}": Pick((), run, stream)
        for run in runs
        for name, stream in run.items()
    }


def _chain_channels(streams: dict[str, Pick]) -> list[tuple[tuple[str, ...], str]]:
    """Return the channel names and stream label of each chain's observation and action.

    The channels of a single chain are named by their roles.
    """
    chains = {label: pick.stream.info.chain for label, pick in streams.items()}
    roles = {label: chain.role for label, chain in chains.items() if chain and chain.role in (OBSERVATION, ACTION)}
    is_single = len(set(roles.values())) == len(roles)
    return [((role if is_single else label,), label) for label, role in roles.items()]


def _delay_channels(streams: dict[str, Pick]) -> list[tuple[tuple[str, ...], str]]:
    """Return a channel for each stream of delays. Transforms get one only if nothing else does, and frame by frame."""
    delays = {label: one for label, (_, _, one) in streams.items() if one.is_delay and not one.info.is_pooled}
    transforms = [label for label, one in delays.items() if one.details.get("type") in TRANSFORM_TYPES]
    others = [label for label, one in delays.items() if label not in transforms and not one.info.on_request]
    return [((label,), label) for label in others or transforms]


def _wakeup_channels(streams: dict[str, Pick]) -> list[tuple[tuple[str, ...], str]]:
    """Return the one channel of another tool's file of wake-up lateness: its first stream, which pools all threads."""
    labels = [label for label, (_, _, one) in streams.items() if one.origin == "imported" and one.kind == "lateness"]
    return [((label,), label) for label in labels[:1]]


def _parse_channel(text: str, flag: str, streams: dict[str, Pick]) -> tuple[tuple[str, ...], str]:
    """Parse a --channel or --split into its channel names and its stream's label."""
    left, equals, label = text.partition("=")
    names = tuple(name.strip() for name in left.split(",")) if flag == "--split" else (left,)
    if not all(names) or (flag == "--split" and len(names) != 2):
        example = "observation,action=rtt" if flag == "--split" else "action=rtt"
        raise TruelagError(f"{flag}: {text!r} should be like {flag} {example}.")
    in_ros = {pick.stream.info.ros_name: own for own, pick in streams.items() if pick.stream.info.ros_name}
    if (given := label if equals else left) not in streams and given in in_ros:
        return names, in_ros[given]
    if not equals:
        main = [
            label
            for label, (_, _, stream) in streams.items()
            if stream.is_delay and stream.info.same_messages_as is None
        ]
        if left not in streams and len(main) != 1:
            raise TruelagError(
                f"{flag} {text}: say which stream, like {text}=STREAM. Choose from: {', '.join(streams)}."
            )
        label = left if left in streams else main[0]
    if label not in streams:
        raise UnknownNameError(f"{flag} {text}", "stream", label, streams)
    return names, label


def _parse_addition(text: str, picks: Sequence[Pick]) -> tuple[str, str]:
    """Parse an --add into its channel's name and the text of its amount."""
    name, _, amount = text.partition("=")
    if not amount:
        raise TruelagError(f"--add: {text!r} should be like --add action=5ms, or --add action=response.json.")
    if name not in (names := [name for pick in picks for name in pick.names]):
        raise UnknownNameError(f"--add {text}", "channel", name, names)
    return name, amount


def _double_count_findings(profile: Profile) -> list[Finding]:
    """Warn of each pair of channels that are the same round trip."""
    return [
        Finding("round-trip-twice", "warning", message)
        for one, other in itertools.combinations(profile.values(), 2)
        if (message := other.double_count_warning(one))
    ]


def channel_findings(profile: Profile) -> list[Finding]:
    """Note each channel that is a lower bound, is partly assumed, or was reduced."""
    findings = []
    for name, channel in profile.items():
        if bound := lower_bound_in(channel.assumed):  # its title keeps it from being merged with another channel's
            findings.append(Finding("lower-bound", "info", f"Its delays are {bound}.", name, title=bound))
        if assumed := "; ".join(part for part in (channel.assumed or "").split("; ") if part != bound):
            findings.append(Finding("assumed", "info", f"Assumed, not measured: {assumed}.", name))
        if channel.segments:
            stored = format_duration(channel.duration_s * channel.starts[-1] / channel.ticks)
            message = f"To fit in 2 MB, {stored} of weighted segments represent {format_duration(channel.duration_s)}."
            findings.append(Finding("reduced", "info", message, name))
    return findings
