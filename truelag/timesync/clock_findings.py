"""Classify clock offsets, drifts and steps, and build every finding about them. Needs the standard library alone.

Callers only gather evidence. It comes in three kinds, each with its own row of thresholds:

- `DELAYS`: received minus sent times on two clocks, in which a clock error and a real delay look alike.
- `LINK`: a link probe's exchanges, which bound the offset between two hosts' wall clocks.
- `DAEMON`: the offsets from its reference that a sync daemon reports, or that a capture of its packets shows.

Every builder returns a list, which is empty if the evidence is below the thresholds. `local` and `remote` are
possessives that name the two hosts, such as "this host's" and "the remote".
"""

from __future__ import annotations

import enum
import math
from typing import NamedTuple, Sequence

from truelag.core.clock_log import (
    FALSETICKER,
    LOCKED,
    LOCKING,
    LOST,
    OBSERVED,
    REFERENCE,
    SILENT,
    UNREADABLE,
    SyncInterval,
)
from truelag.core.findings import Finding
from truelag.core.units import MS, SECOND, US, count_of, format_duration, format_moment
from truelag.timesync.sync_state import KERNEL, STEP_THRESHOLD_S, first_sync_failure

TAI_MINUS_UTC_S = 37
MAX_QUARTZ_PPM = 1000
"""The largest difference in rate that two oscillators explain. A faster change is a step, a slew or simulated time."""

MAX_SLEW = 0.1
"""The most by which a kernel lets a daemon change a clock's rate, as a ratio. No clock drifts faster."""

_COMPETING_PPM = 5000  # a frequency correction ten times what any oscillator needs
_MIN_PATH_DELAY_S = -1e-6  # over a short cable, the cards' latency corrections can leave nanoseconds below zero
_TIME_ZONE_TOLERANCE_S = 30


class OffsetKind(enum.Enum):
    """Name what the size of an offset says about its cause."""

    SIMULATED_TIME = enum.auto()
    TAI_UTC = enum.auto()
    OTHER = enum.auto()


class Thresholds(NamedTuple):
    """Hold the sizes from which one kind of evidence shows a clock fault. docs/clocks.md and one-way.md list them."""

    offset_s: float
    simulated_time_s: float  # an offset of years means that one clock does not count from the epoch
    tai_utc_remainder_s: tuple[float, float]  # the range of what may remain of an offset without the 37 s
    step_ns: int
    ambiguous_step_ns: int  # for a step that a change of path would also explain
    step_per_noise: float
    drift_ns: int  # the change in offset that a drift must add up to
    drift_ppm: float
    drift_per_delay: float  # that change, as a share of the minimum delay

    def classify_offset(self, offset_s: float) -> OffsetKind:
        """Return the cause that an offset of this size suggests."""
        if abs(offset_s) > self.simulated_time_s:
            return OffsetKind.SIMULATED_TIME
        low_s, high_s = self.tai_utc_remainder_s
        return OffsetKind.TAI_UTC if low_s <= offset_s - _tai_utc_part(offset_s) <= high_s else OffsetKind.OTHER

    def min_step_ns(self, noise_ns: float) -> float:
        """Return the size that a sudden change must reach to be a step, given the evidence's usual noise."""
        return max(self.step_ns, self.step_per_noise * noise_ns)

    def min_drift_ns(self, *, noise_ns: float = 0, elapsed_ns: float = 0, delay_ns: float = 0) -> float:
        """Return the size that a steady change over `elapsed_ns` must reach to be a drift."""
        return max(self.drift_ns, noise_ns, self.drift_ppm * 1e-6 * elapsed_ns, self.drift_per_delay * delay_ns)


DELAYS = Thresholds(
    offset_s=10,  # no robot waits that long for every message
    simulated_time_s=1e8,
    tai_utc_remainder_s=(-0.5, 2),  # the real delay adds to the offset
    step_ns=MS,
    ambiguous_step_ns=10 * MS,
    step_per_noise=10,  # of the median change in delay between messages
    drift_ns=50 * US,
    drift_ppm=0,
    drift_per_delay=0.05,
)
LINK = Thresholds(
    offset_s=0.001,
    simulated_time_s=math.inf,
    tai_utc_remainder_s=(-0.5, 0.5),
    step_ns=200 * US,
    ambiguous_step_ns=200 * US,
    step_per_noise=0.05,  # of the median width of the bound
    drift_ns=200 * US,
    drift_ppm=2,
    drift_per_delay=0,
)
DAEMON = Thresholds(
    offset_s=0.01,
    simulated_time_s=math.inf,
    tai_utc_remainder_s=(-1, 1),
    step_ns=MS,
    ambiguous_step_ns=MS,
    step_per_noise=1000,  # of the median offset while locked
    drift_ns=50 * US,
    drift_ppm=0,
    drift_per_delay=0,
)


class Remedies(NamedTuple):
    """Say which options can mend a stream, so that a finding names only those."""

    can_correct: bool  # --floor and --clock-offset apply to it
    can_trust: bool  # --clock-offset 0 would clear its findings
    has_offset: bool  # --clock-offset was given, which --floor cannot be combined with

    def floor(self, lead: str) -> str:
        """Return a sentence, after a space, that begins with `lead` and advises --floor, or nothing."""
        instead = " in place of --clock-offset" if self.has_offset else ""
        advice = (
            f" {lead} --floor 0{instead} for delays above an unknown floor, or --floor with the minimum delay that the "
            "path can have (half of ping's best)."
        )
        return advice if self.can_correct else ""

    def trust(self) -> str:
        """Return a sentence, after a space, that advises --clock-offset 0, or nothing."""
        return " If these delays are real, say --clock-offset 0." if self.can_trust else ""


_LINK_IMPACT = "The delays here allow for that, but timestamps that other programs compare between the hosts do not."
_DAEMON_REMEDIES = {
    "chronyd": "Check its servers with `chronyc sources -v`.",
    "ptp4l": "Check that the grandmaster runs, with the same domain and transport, and read ptp4l's log.",
    "ntpd": "Check its servers with `ntpq -p`.",
    "ntpd-rs": "Check its servers with `ntp-ctl status`. With fewer than three, lower `minimum-agreeing-sources`.",
    "systemd-timesyncd": "Check its server with `timedatectl timesync-status`, or install chrony.",
}


# Offsets: clock-offset, tai-utc and sim-time.


def offset_in_delays(floor_s: float, median_s: float, remedies: Remedies) -> list[Finding]:
    """Report an offset between a stream's two clocks, from its lowest and its median delays."""
    subject, ahead = f"Delays are about {format_duration(median_s)}", "sender" if floor_s < 0 else "receiver"
    kind = DELAYS.classify_offset(floor_s)
    if kind is OffsetKind.SIMULATED_TIME:
        message = (
            f"{subject}: the {ahead} uses wall time, and the other end simulated time or its uptime. No "
            "latency can be stated. Put both on one clock (in ROS, the same use_sim_time on every node)."
        )
        return [Finding("sim-time", "warning", message + remedies.floor("If both run in real time, give"))]
    if kind is OffsetKind.TAI_UTC:
        offset_s = _tai_utc_part(floor_s)
        option = f" Nothing was corrected: to do so, give --clock-offset={offset_s}s."
        if remedies.has_offset:
            option = " Check the sign of --clock-offset, and that it suits this stream."
        message = (
            f"{subject}: the {ahead} uses TAI, as PTP does, which is {TAI_MINUS_UTC_S} s ahead of UTC. Without "
            f"that, {format_duration(median_s - offset_s)} remains.{option if remedies.can_correct else ''} At the "
            "source, have the driver or phc2sys apply the UTC offset."
        )
        return [Finding("tai-utc", "warning", message)]
    if median_s >= 0 and floor_s <= DELAYS.offset_s:
        return []
    hours = round(abs(floor_s) / 3600)
    is_time_zone = hours and abs(abs(floor_s) - 3600 * hours) < _TIME_ZONE_TOLERANCE_S
    zone = " (whole hours suggest local time against UTC)" if is_time_zone else ""
    swapped = " If the columns are swapped, name them with --sent and --received."
    message = (
        f"{subject}, so the {ahead}'s clock is ahead by about {format_duration(abs(floor_s))}{zone}, and no latency "
        f"can be stated. Synchronise the two.{remedies.floor('Give --clock-offset if you know it, or else')}"
        f"{remedies.trust() if median_s > 0 else swapped}"
    )
    return [Finding("clock-offset", "warning", message)]


def negative_delays(min_s: float, count: int, remedies: Remedies) -> list[Finding]:
    """Report that `count` of a stream's delays are below zero, down to `min_s`."""
    message = (
        f"Delays go down to {format_duration(min_s)}, with {count:,} below zero. Two clocks disagree, the columns are "
        "swapped, or a value like -1 marks a loss (leave that cell empty). Do not trust this stream's "
        f"delays.{remedies.floor('For two clocks, give')}"
    )
    return [Finding("clock-offset", "warning", message)]


def offset_on_link(offset_s: float, bound_s: float, proven_s: float, local: str, remote: str) -> list[Finding]:
    """Report the remote wall clock's offset, if the bound proves that it is at least `proven_s` from zero."""
    if proven_s < LINK.offset_s:
        return []
    subject = (
        f"{_sentence_start(remote)} clock is {format_duration(abs(offset_s))} ± {format_duration(bound_s)} "
        f"{'ahead of' if offset_s > 0 else 'behind'} {local}"
    )
    if LINK.classify_offset(offset_s) is OffsetKind.TAI_UTC:
        remedy = "Have phc2sys take the UTC offset from ptp4l, with `-a -r` or `-w`, not `-O 0`."
        message = f"{subject}: one keeps TAI and the other UTC. {_LINK_IMPACT}"
        return [Finding("tai-utc", "warning", message).with_remedy(remedy)]
    finding = Finding("clock-offset", "warning", f"{subject}. {_LINK_IMPACT}")
    return [finding.with_remedy("Synchronise them with chrony or PTP.")]


def offset_from_reference(recent_s: float, latest_s: float, *, is_rms: bool) -> list[Finding]:
    """Report a daemon's offset, if both the median of its recent samples and the latest one are large."""
    if min(abs(recent_s), abs(latest_s)) < DAEMON.offset_s:
        return []
    side = "from" if is_rms else "ahead of" if recent_s > 0 else "behind"
    subject = f"The clock is {format_duration(abs(recent_s))} {side} its reference"
    if DAEMON.classify_offset(recent_s) is OffsetKind.TAI_UTC:
        message = (
            f"{subject}: one keeps TAI and the other UTC, which are {TAI_MINUS_UTC_S} s apart. Have phc2sys take the "
            "UTC offset from ptp4l, with `-a -r` or `-w`, not `-O 0`, and see that the grandmaster announces it."
        )
        return [Finding("tai-utc", "warning", message)]
    message = (
        f"{subject}, and every one-way delay timed with it is wrong by as much. Have it stepped once, by restarting "
        "its daemon, and keep it synchronised to a master in the lab."
    )
    return [Finding("clock-offset", "warning", message)]


# Drift: clock-drift.


class Drift(NamedTuple):
    """Describe a steady change in an offset."""

    ppm: float
    change_ns: float  # its absolute size over the span in which it was measured


def drift_in_delays(
    drift: Drift, noise_ns: float, floor_s: float, duration_s: float, remedies: Remedies
) -> list[Finding]:
    """Report a steady change in the minimum delay of a stream that lasts `duration_s`."""
    delay_ns = floor_s * SECOND if 0 < floor_s < DELAYS.offset_s else 0
    if drift.change_ns < DELAYS.min_drift_ns(noise_ns=noise_ns, delay_ns=delay_ns):
        return []
    cause = "the two clocks run at different rates, unless the receiver polls at nearly the sender's"
    if abs(drift.ppm) > MAX_QUARTZ_PPM:
        cause = "too much for quartz: one clock is simulated or being slewed"
        cause += ", or a queue is filling" if drift.ppm > 0 else ""
    message = (
        f"The least delay {'grows' if drift.ppm > 0 else 'shrinks'} steadily by {abs(drift.ppm):,.1f} ppm, or "
        f"{format_duration(abs(drift.ppm) * 1e-6 * duration_s)} over the recording: {cause}. Synchronise "
        f"them.{remedies.floor('To take it out, give')}{remedies.trust()}"
    )
    return [Finding("clock-drift", "warning", message)]


def explain_impossible_rate(rate: float, *, is_table: bool) -> str:
    """Return the likely cause and the remedy of receive times that advance `rate` times as fast as the send times."""
    fast, slow = ("receive", "send") if rate > 1 else ("send", "receive")
    factor = rate if rate > 1 else 1 / rate if rate > 0 else math.inf
    times = f"{float(f'{factor:.3g}'):,.12g}"
    subject = f"The {fast} times advance {times} times as fast as the {slow} times, which no two clocks do."
    if factor == math.inf:
        subject = "The receive times do not advance with the send times."
    causes = "one clock is simulated" + (", or a queue is filling" if rate > 1 else "")
    if not is_table:
        return f"{subject} Either one end uses the wrong unit, or {causes}."
    return (
        f"{subject} One column probably has another unit: correct --unit, or end each column's header with its own, "
        f"like `_ms` or `_s`. Otherwise {causes}."
    )


def impossible_drift(rate: float, floor_s: float, remedies: Remedies, *, is_table: bool) -> list[Finding]:
    """Report receive times that advance `rate` times as fast as the send times, which --floor cannot mend."""
    code = "sim-time" if DELAYS.classify_offset(floor_s) is OffsetKind.SIMULATED_TIME else "clock-drift"
    advice = remedies.trust() if code == "clock-drift" else ""
    message = f"{explain_impossible_rate(rate, is_table=is_table)} No latency can be stated.{advice}"
    return [Finding(code, "warning", message)]


def drift_on_link(low_ns: float, high_ns: float, elapsed_ns: float, local: str, remote: str) -> list[Finding]:
    """Report drift between two wall clocks, if the low and the high bound moved alike, by these amounts."""
    needed_ns = LINK.min_drift_ns(noise_ns=abs(low_ns - high_ns), elapsed_ns=elapsed_ns)
    if elapsed_ns <= 0 or low_ns * high_ns <= 0 or min(abs(low_ns), abs(high_ns)) <= needed_ns:
        return []
    ppm = (low_ns + high_ns) / 2 / elapsed_ns / 1e-6
    message = (
        f"{_sentence_start(remote)} clock {'gains' if ppm > 0 else 'loses'} about {abs(ppm):,.0f} ppm on {local}, or "
        f"{format_duration(abs(ppm) * 1e-6 * 3600)} an hour, so nothing keeps the two together. Run chrony or PTP."
    )
    return [Finding("clock-drift", "warning", message)]


def drift_from_reference(drift: Drift) -> list[Finding]:
    """Report that a clock which is not locked drifts away from its reference."""
    if drift.change_ns < DAEMON.min_drift_ns():
        return []
    message = (
        f"The clock {'gains' if drift.ppm > 0 else 'loses'} {abs(drift.ppm):,.1f} ppm on its reference: nothing steers "
        "it. Run chrony, or ptp4l with phc2sys."
    )
    return [Finding("clock-drift", "warning", message)]


# Steps: clock-step, and competing-daemons where a step shows it.


class Step(NamedTuple):
    """Describe a sudden change in an offset."""

    time_s: float  # from the start of the recording
    size_s: float


def step_in_delays(first: Step, count: int, remedies: Remedies, *, is_slew: bool, by_sender: bool) -> list[Finding]:
    """Report the first of `count` lasting changes in a stream's minimum delay."""
    if is_slew:
        speed, cause = "little by little", "a clock was slewed, unless a queue filled or drained for good"
    elif by_sender:
        speed, cause = "at once", "the sender's clock was stepped"
    else:
        speed, cause = "at once", "a clock was stepped, unless the path changed"
    more = f" That happens {count_of(count, 'time')} in all." if count > 1 else ""
    message = (
        f"After {format_moment(first.time_s)}, every delay {'rises' if first.size_s > 0 else 'falls'} by "
        f"{format_duration(abs(first.size_s))} {speed}: {cause}.{more} Let the sync daemon step only at boot."
        f"{remedies.floor('To take it out, give')}{remedies.trust()}"
    )
    return [Finding("clock-step", "warning", message)]


def steps_in_send_times(count: int, max_size_s: float) -> list[Finding]:
    """Report backward steps of the one clock that timed both ends, which leave the delays unchanged."""
    message = (
        f"The sender's clock steps back {count_of(count, 'time')}, by up to {format_duration(max_size_s)}. Later send "
        "times are taken to follow on, so periods and delays are unchanged. Take timestamps from a monotonic clock."
    )
    return [Finding("clock-step", "info", message)]


def step_on_link(step: Step, owner: str, *, is_certain: bool) -> list[Finding]:
    """Report a step of one host's wall clock. It is certain if the host recorded it, and else inferred from delays."""
    stepped = f"stepped {'forward' if step.size_s > 0 else 'back'} by {format_duration(abs(step.size_s))}"
    if is_certain:
        event = f"wall clock {stepped}. That changed no delay here."
    else:
        event = f"clock {stepped}, or else the path changed. The bound allows for both."
    remedy = "Let its sync daemon step only at boot: `makestep 1 3` in chrony."
    return [Finding("clock-step", "warning", f"After {format_moment(step.time_s)}, {owner} {event} {remedy}")]


def step_before_lock(max_offset_s: float, *, was_stepped: bool) -> list[Finding]:
    """Report the offset that a daemon removed before it first locked, if it was beyond NTP's step threshold."""
    if max_offset_s <= STEP_THRESHOLD_S:
        return []
    message = (
        f"The clock started {format_duration(max_offset_s)} off, and was {'stepped' if was_stepped else 'corrected'} "
        "before it locked. The statistics are those of the locked samples. Start a recording only after the lock."
    )
    return [Finding("clock-step", "info", message)]


def steps_while_locked(
    steps: Sequence[Step], corrections_ppm: Sequence[float], external_adjustments: int, *, reference_changed: bool
) -> list[Finding]:
    """Report jumps of a locked clock, and blame a competing daemon if the clock's own daemon fought them.

    Args:
        corrections_ppm: the daemon's largest frequency correction just after each step.
        external_adjustments: how often the daemon reported that something else moved its clock.
    """
    if steps:
        time_s, size_s = steps[0]
        subject = f"After {format_moment(time_s)}, the locked clock jumps by {format_duration(size_s)}"
        subject += f" ({count_of(len(steps), 'jump')} in all)" if len(steps) > 1 else ""
    else:
        subject = f"The daemon says {count_of(external_adjustments, 'time')} that something else moved its clock"
    extreme_ppm = next((ppm for ppm in corrections_ppm if abs(ppm) > _COMPETING_PPM), None)
    if external_adjustments or (extreme_ppm and not reference_changed):
        subject += f", and its frequency goes to {extreme_ppm / 1e4:+.2g}%" if extreme_ppm else ""
        message = (
            f"{subject}: two daemons steer one clock, here or on the master, unless this host was suspended. Keep one, "
            "and stop the other, most often with `systemctl disable --now systemd-timesyncd` or `chrony`."
        )
        return [Finding("competing-daemons", "warning", message)]
    cause = "its master changed" if reference_changed else "it or its master was stepped, or a message was held up"
    message = f"{subject}: {cause}. Delays timed across that moment are wrong."
    return [Finding("clock-step", "warning", message)] if steps else []


# Synchronisation: not-synchronised, sync-coarse and competing-daemons.


def competing_now(steering: Sequence[str]) -> list[Finding]:
    """Report that more than one of this host's running daemons steers the system clock."""
    message = (
        f"{' and '.join(steering)} each steer the system clock, and will pull it to and fro. Keep one, and stop "
        "any other with `systemctl disable --now NAME`."
    )
    return [Finding("competing-daemons", "warning", message)] if len(steering) > 1 else []


def unsynchronised_now(daemon: str, state: str, offset_s: float | None, remark: str | None) -> list[Finding]:
    """Report that the daemon which speaks for this host's clock is neither locked nor the reference."""
    if state in (LOCKED, REFERENCE):
        return []
    if daemon == KERNEL:
        message = (
            "No sync daemon was found, and the kernel does not vouch for the clock, so its offset is unknown. "
            f"{remark or 'Set up chrony or PTP before comparing its timestamps with those of another host.'}"
        )
    else:
        problem = {LOST: "has lost its master", UNREADABLE: "cannot be asked"}.get(state, f"is {state}")
        offset = "unknown" if offset_s is None else f"{format_duration(offset_s)} by its own measure"
        message = f"{daemon} {problem}, and the offset is {offset}. {remark or _DAEMON_REMEDIES[daemon]}"
    return [Finding("not-synchronised", "warning", message)]


def unsynchronised_at_end(state: str, *, ever_locked: bool, heard_master: bool, is_ntp: bool) -> list[Finding]:
    """Report that a daemon's log ends in a state in which nothing keeps its clock right."""
    if state in (LOCKED, OBSERVED, REFERENCE):
        return []
    if state == LOST:
        message = (
            "The daemon lost its master, and the clock has run free since. The last offset that it showed is stale. "
            "Check that the master still runs, and that its packets get here."
        )
    elif state == SILENT:
        message = (
            "The daemon's lines stop long before the log does. If it died, the clock has run free since: restart it."
        )
    else:
        problem = "is not locked at the end" if ever_locked else "never locks"
        hint = "It has heard no master: check the address, the domain and the firewall."
        if heard_master and is_ntp:
            hint = "The daemon follows none of its sources. That takes a few polls, and most sources must agree."
        elif heard_master:
            hint = "Give it a minute, and see that nothing tells it only to measure, as ptp4l's `free_running 1` does."
        message = f"The clock {problem}, so nothing keeps it right. {hint}"
    return [Finding("not-synchronised", "warning", message)]


class SourceReading(NamedTuple):
    """Hold the latest reading of one of an NTP daemon's sources."""

    name: str
    state: str
    offset_s: float  # the clock minus the source
    uncertainty_s: float
    is_refclock: bool  # it is attached to this host, as a GPS receiver is


def falsetickers(sources: Sequence[SourceReading]) -> list[Finding]:
    """Report the sources that chrony rejects for disagreeing with its best one. That is harmless if it is locked."""
    measured = [source for source in sources if source.state in (LOCKED, LOCKING, FALSETICKER)]
    measured.sort(key=lambda source: (source.state != LOCKED, source.state == FALSETICKER, source.uncertainty_s))
    findings = []
    for source in (source for source in measured[1:] if source.state == FALSETICKER):
        best = measured[0]
        late_s = source.offset_s - best.offset_s
        remedy = "Repair or remove that server, or add a third to outvote it."
        if source.is_refclock:
            change = f"{round(late_s, 4) or late_s:.9g}"
            remedy = f"Correct the refclock's offset: add {change} to `offset` on its `refclock` line in chrony.conf."
        message = (
            f"{source.name} is a falseticker: it is {format_duration(abs(late_s))} "
            f"{'behind' if late_s > 0 else 'ahead of'} {best.name}, which is good to "
            f"± {format_duration(best.uncertainty_s)}. {remedy}"
        )
        findings.append(Finding("falseticker", "info" if best.state == LOCKED else "warning", message))
    return findings


def negative_path(delay_s: float) -> list[Finding]:
    """Report a median path delay that is below zero."""
    message = (
        f"A path delay of {format_duration(delay_s)} is impossible, so the timestamps are wrong, and the offset cannot "
        "be trusted. Check that nothing else steers the network card's clock, and any `ingressLatency` or "
        "`egressLatency`. If software timestamps (`ptp4l -S`) cure it, the card or its driver is at fault."
    )
    return [Finding("negative-path", "warning", message)] if delay_s < _MIN_PATH_DELAY_S else []


def sync_problems_during_run(intervals: Sequence[SyncInterval], local: str) -> list[Finding]:
    """Report competing daemons, and the first loss of synchronisation, on the host that recorded a run."""
    findings = []
    if any("competing-daemons" in interval.get("findings", ()) for interval in intervals):
        message = f"Several daemons steered {local} clock at once. `truelag clock` names them; keep one."
        findings.append(Finding("competing-daemons", "warning", message))
    if failure := first_sync_failure(intervals):
        message = (
            f"From {failure.get('from')}, {local} clock was not synchronised ({failure.get('daemon')}: "
            f"{failure.get('state')}). The delays here do not depend on it. `truelag clock` says more."
        )
        findings.append(Finding("not-synchronised", "warning", message))
    return findings


class ClaimMismatch(NamedTuple):
    """Describe two hosts that claim to be synchronised, though a link probe proves that their clocks differ."""

    claimed_s: float  # the sum of the errors that they claim
    proven_s: float  # the least that their clocks are apart
    is_refuted: bool  # they are farther apart than they claim, and not only outside the probe's bound


def mismatched_claims(mismatch: ClaimMismatch, local: str, remote: str) -> list[Finding]:
    """Report that two hosts' claims of synchronisation are false, or coarser than the probe's own estimate."""
    subject = (
        f"Both hosts say that they are synchronised, to within {format_duration(mismatch.claimed_s)} in all, "
        f"and {remote} clock is at least {format_duration(mismatch.proven_s)} from {local}."
    )
    if mismatch.is_refuted:
        cause = "They follow different masters, or a daemon steers another clock. Run `truelag clock` on both."
        return [Finding("not-synchronised", "warning", f"{subject} {cause}")]
    return [Finding("sync-coarse", "info", f"{subject} The probe's own estimate is the finer one, and is used.")]


def _tai_utc_part(offset_s: float) -> int:
    """Return the difference between TAI and UTC in seconds, with the sign of this offset."""
    return TAI_MINUS_UTC_S if offset_s > 0 else -TAI_MINUS_UTC_S


def _sentence_start(remote: str) -> str:
    """Capitalise the default owner. A host's own name keeps its case."""
    return remote.replace("the remote", "The remote")
