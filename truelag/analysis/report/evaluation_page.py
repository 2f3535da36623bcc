"""Render the report of `truelag evaluate`: the verdict, the moments that caused falls, a fall, and the tables."""

from __future__ import annotations

import json
from typing import NamedTuple

from truelag.analysis.evaluation.study import Film, Plan, ReplayResults, Study
from truelag.analysis.gates.checkpoint_result import CheckpointResult
from truelag.analysis.gates.checkpoint_tables import Rows, margin_rows, metric_rows, moment_rows
from truelag.analysis.report import assets, fall_film, recording_plot
from truelag.core.units import count_of, format_moment

_SCRIPTS = ("recording", "film", "evaluation")
_MAX_OPEN = 3  # of more checkpoints than this, only the first in rank is unfolded
_LISTED_MOMENTS = 20
_SAME_TIME_S = 0.5


class _Checkpoint(NamedTuple):
    """Hold all that the template shows of one checkpoint."""

    name: str
    description: str
    remark: str  # on what made it fall, or on why that is not shown
    replay: ReplayResults | None  # None if the recording is not shown
    film_caption: str
    tables: list[Rows]
    confirming: int  # the further pairs of episodes that were run for the verdict


def render_evaluation(result: CheckpointResult) -> str:
    """Return the page's HTML, which is self-contained."""
    plan, studies = result.evaluation
    checkpoints = [_checkpoint(name, studies[name], plan) for name in result.ranking]
    recordings = list(zip(*(channel.parts for channel in plan.channels.values())))
    data = {
        "recordings": [[recording_plot.waits(part) for _, part in parts] for parts in recordings],
        "checkpoints": [one.replay and _replay_json(one.replay, plan, len(recordings)) for one in checkpoints],
    }
    template = assets.templates().get_template("evaluation.html")
    return template.render(
        result=result,
        comparison=next(result.tables())[1] if len(checkpoints) > 1 else [],
        checkpoints=checkpoints,
        unfolded=len(checkpoints) if len(checkpoints) <= _MAX_OPEN else 1,
        channels=[channel.name for channel in plan.channels.values()],
        weights=[parts[0][0] for parts in recordings],
        assets=assets.load(_SCRIPTS),
        data=assets.pack(json.dumps(data, separators=(",", ":"))),
    )


def _checkpoint(name: str, study: Study, plan: Plan) -> _Checkpoint:
    replay = None if study.fault else study.replay
    tables = [moment_rows(study, _LISTED_MOMENTS), metric_rows(study), margin_rows(study)]
    caption = _film_caption(replay.film, plan) if replay and replay.film else ""
    confirming = replay.disagreement.pairs - len(replay.episodes) if replay else 0
    return _Checkpoint(
        name, study.description.text, _remark(study), replay, caption, [*filter(None, tables)], confirming
    )


def _replay_json(replay: ReplayResults, plan: Plan, recordings: int) -> dict[str, object]:
    channels = plan.channels.values()
    return {
        "marks": [[recording_plot.marks(one, index, replay) for one in channels] for index in range(recordings)],
        "film": replay.film and fall_film.encode(replay.film),
    }


def _remark(study: Study) -> str:
    """Say in a sentence or two what in the recording made a checkpoint fall."""
    if study.fault:
        return "It fails even with no delay, so nothing can be said about timing until the set-up is right."
    if study.replay is None:
        return "No profile was given, so no recording was replayed."
    episodes, moments = study.replay.episodes, study.replay.moments
    caused = sum(one.fell_only_under_replay for one in episodes)
    if not caused:
        fell = any(one.fell for one in episodes)
        return "Every episode that fell also fell with no delay." if fell else "No episode fell under this recording."
    falls = f"{caused:,} of {count_of(len(episodes), 'episode')} fell under this recording, and stood with no delay"
    if not moments:
        return f"{falls}. Its steady delay is to blame, and no single moment."
    traced = sum(one.fell for one in moments)
    marked = f"the {len(moments):,} marked moments" if len(moments) > 1 else "the marked moment"
    return f"{falls}. {'The' if traced == caused else f'{traced:,} of the'} falls followed {marked}."


def _film_caption(film: Film, plan: Plan) -> str:
    """Say where in the profile the filmed episode began, unless its channels differ in length and so disagree."""
    recording, position = film.start
    parts = [channel.parts for channel in plan.channels.values()]
    began_s = [position * one[recording][1].duration_s for one in parts]
    where = f"recording {recording + 1}" if len(parts[0]) > 1 else "the recording"
    is_agreed = max(began_s) - min(began_s) < _SAME_TIME_S
    return f"The episode began at {format_moment(began_s[0])} of {where}." if is_agreed else ""
