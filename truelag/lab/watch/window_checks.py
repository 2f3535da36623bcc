"""What a watch makes of each window: figures, alerts, and incidents worth their raw samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from truelag.analysis.gates.checking import check
from truelag.analysis.gates.drifting import drift
from truelag.analysis.gates.evidence import main_streams, matching
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PRESENCE, Judgement
from truelag.analysis.stats.summary import timeline_of
from truelag.core.chain import END_TO_END
from truelag.core.errors import TruelagError
from truelag.core.findings import ChainNotFollowed, Finding, findings_to_json
from truelag.core.lab_run import select_time_range
from truelag.core.profile import Profile
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import SECOND, format_duration
from truelag.derive.lab import derive_streams
from truelag.lab.model import Lab
from truelag.lab.recorder import LOST, MISSING, PASSIVE, WAITING, Gatherer
from truelag.lab.watch.alerts import BUDGET, DOWN, DRIFT, SILENT, Alert, Alerts
from truelag.lab.watch.store import Store, utc_now
from truelag.lab.watch.tally import Tally
from truelag.lab.watch.window_buffer import Recent

_DRIFT_WINDOWS = 3  # in a row, as a gate that is asked every minute for weeks would else cry wolf


class Judge:
    def __init__(
        self, lab: Lab, store: Store, window_ns: int, profile: Path | None, say: Callable[[str], None]
    ) -> None:
        self._lab, self._store, self.window_ns, self._say = lab, store, window_ns, say
        self._profile_path, self._profile = str(profile), Profile.load(profile) if profile else None
        self.alerts, self.tally, self.windows = Alerts(store, say), Tally(), 0
        self.hosts_up: dict[str, bool] = {}
        self._drifting: Counter[str] = Counter()
        self._reasons: list[str] = []  # for an incident, since the last window ended
        self._waiting: list[str] = []  # those of that window, until the one after it is in too
        self._warned: set[str] = set()

    @property
    def incidents(self) -> int:
        return self._store.incidents

    def resume(self) -> None:
        self.alerts.resume()

    def look_at(self, gatherer: Gatherer) -> None:
        """Hosts and probes that are not there."""
        entries = {f"host {name}": one for name, one in gatherer.hosts.items()}
        entries |= {f"probe {name}": one for name, one in gatherer.probes.items()}
        follow = {f"probe {name}" for name, one in gatherer.probes.items() if gatherer.absent_ends(one)}
        down = {
            subject: f"The {subject} is down. {one['why']}"
            for subject, one in entries.items()
            if one["state"] in (MISSING, LOST) and one["why"] and subject not in follow
        }
        undecided = {subject for subject, one in entries.items() if one["state"] in (WAITING, MISSING, LOST)}
        self._note(self.alerts.update(DOWN, down, undecided.__contains__))
        stations = [name for name, one in gatherer.hosts.items() if one["state"] != PASSIVE]
        self.hosts_up = {name: f"host {name}" not in undecided for name in stations}

    def close_window(self, recent: Recent, begin_ns: int, end_ns: int, *, last: bool = False) -> None:
        """An incident is kept with the windows on either side, or with what there is of them if this is the `last`."""
        if end_ns > begin_ns:
            self.windows += 1
            self._judge(recent, begin_ns, end_ns)
        self._keep_incident(recent, at_once=last)
        recent.forget_before(end_ns - 2 * self.window_ns)

    def retire(self, recent: Recent, prefixes: list[str], begin_ns: int, end_ns: int) -> None:
        """What a host or probe recorded before it restarted is judged, and kept if need be. Others' windows go on."""
        if end_ns > begin_ns:
            self._judge(recent, begin_ns, end_ns, tuple(prefixes))
        self._keep_incident(recent, at_once=True)
        recent.forget(prefixes)

    def warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._say(f"Warning: {message}")

    def _keep_incident(self, recent: Recent, *, at_once: bool) -> None:
        if at_once:
            self._waiting, self._reasons = [*self._waiting, *self._reasons], []
        if self._waiting:
            notes = findings_to_json([Finding("incident", "warning", reason) for reason in self._waiting])
            self._store.keep_incident(lambda folder: recent.save(folder, notes))
        self._waiting, self._reasons = self._reasons, []

    def _judge(self, recent: Recent, begin_ns: int, end_ns: int, only: tuple[str, ...] = ()) -> None:
        """A budget knows how many samples it needs. Silence and drift are judged in whole windows alone."""
        run = select_time_range(derive_streams(recent.as_run()), begin_ns, end_ns)
        for note in run.notes if not self.alerts.active else ():
            if isinstance(note, ChainNotFollowed):
                self.warn_once(f"chain {note.chain}", note.message)
        run = Run(run.source, [one for name, one in run.items() if name.startswith(only or "")], run.info)
        figures = {"duration_s": (end_ns - begin_ns) / SECOND, "streams": self.tally.add(run, is_part=bool(only))}
        self._store.log("windows", {"time": utc_now(recent.now() - end_ns), **figures})
        if end_ns - begin_ns < SECOND:
            return
        links = {name: run[name] for name in main_streams(run) if not run[name].loop and len(run[name])}
        if is_whole := end_ns - begin_ns >= self.window_ns and not only:
            self._check_silence(run, links)
            self._check_drift(run)
        self._check_budget(run, is_whole)
        self._note_stalls(run, {name: stream for name, stream in links.items() if not stream.lost.all()})

    def _check_silence(self, run: Run, links: dict[str, Stream]) -> None:
        silent = {name: f"Nothing came back on {name}." for name, stream in links.items() if stream.lost.all()}
        heard = {name.partition("/")[0] for name, stream in run.items() if len(stream)}
        feeds = [name for name, probe in run.info["lab"]["probes"].items() if "feed" in probe]
        silent |= {name: f"Nothing came from {name}." for name in feeds if name not in heard}
        dead = [name for name in self._lab.chains if f"{name}/{END_TO_END}" not in links]
        silent |= {name: f"No message went through the chain {name}." for name in dead}
        decided = {*links, *heard}
        self._note(self.alerts.update(SILENT, silent, lambda name: name not in decided and self._is_of_the_lab(name)))

    def _note_stalls(self, run: Run, links: dict[str, Stream]) -> None:
        budgeted = [section.pattern for section in self._lab.budget.sections] if self._lab.budget else []
        judged = {name.partition("/")[0] for pattern in budgeted for name in matching(pattern, run)}
        for name, stream in links.items():
            timeline = None if name.partition("/")[0] in judged or not stream.is_delay else timeline_of(stream)
            if timeline and len(lengths := timeline.stalls.lengths_ns):
                self._reasons.append(f"{name} stalled for {format_duration(int(lengths.max()) / SECOND)}.")

    def _check_budget(self, run: Run, is_whole: bool) -> None:
        judgements = check(run, self._lab.budget).judgements if self._lab.budget and run else []
        failing = {
            _subject(
                one
            ): f"{_subject(one)} is {one.metric.format(one.after)}, against {one.metric.format(one.before)}."
            for one in judgements
            if one.verdict == FAIL and one.metric is not PRESENCE
        }
        unsure = [one for one in judgements if one.verdict == INCONCLUSIVE or one.metric is PRESENCE]
        for one in unsure if is_whole and not self.alerts.active else ():
            self.warn_once(_subject(one), f"{_subject(one)} could not be judged in a window. {one.message}")
        decided = {_subject(one) for one in judgements if one not in unsure}

        def undecided(subject: str) -> bool:
            return subject not in decided and self._is_limited(subject)

        self._note(self.alerts.update(BUDGET, failing, undecided))

    def _check_drift(self, run: Run) -> None:
        if self._profile is None:
            self.alerts.update(DRIFT, {}, lambda subject: False)
            return
        judgements: list[Judgement] = []
        for channel in self._profile:
            asked = f"{channel}={self._lab.channels[channel]}" if channel in self._lab.channels else channel
            try:
                judgements += drift(self._profile, self._profile_path, run, [asked]).judgements
            except TruelagError as error:
                self.warn_once(channel, f"The drift of {channel} could not be judged. {error}")
        worse = {_subject(one): one for one in judgements if one.verdict == FAIL and one.metric is not PRESENCE}
        self._drifting = Counter({subject: self._drifting[subject] + 1 for subject in worse})
        failing = {
            subject: f"{subject} is {one.metric.format(one.after)}, and {one.metric.format(one.before)} in the profile."
            for subject, one in worse.items()
            if self._drifting[subject] >= _DRIFT_WINDOWS
        }
        judged = {_subject(one) for one in judgements if one.verdict != INCONCLUSIVE and one.metric is not PRESENCE}

        def undecided(subject: str) -> bool:
            return subject in worse or (subject not in judged and subject.rpartition(" ")[0] in (self._profile or ()))

        self._note(self.alerts.update(DRIFT, failing, undecided))

    def _is_of_the_lab(self, stream: str) -> bool:
        return stream.partition("/")[0] in {*self._lab.probes, *self._lab.chains}

    def _is_limited(self, subject: str) -> bool:
        """An alert from before a restart may be of a limit that the lab file no longer has."""
        stream, _, figure = subject.rpartition(" ")
        return self._is_of_the_lab(stream) and any(
            matching(section.pattern, [stream]) and figure in (limit.metric.name for limit in section.limits)
            for section in (self._lab.budget.sections if self._lab.budget else ())
        )

    def _note(self, raised: list[Alert]) -> None:
        self._reasons += [alert.message for alert in raised]


def _subject(judgement: Judgement) -> str:
    return f"{judgement.stream} {judgement.metric.name}"
