"""Test the report of `truelag evaluate`, on toy policies whose falls are known."""

import re

import numpy as np
import pytest
from pages import data_of
from toy_policies import DT_S, HUMANOID, QUADRUPED, evaluated, stalling, toy, track_of

from truelag import Profile
from truelag.analysis.evaluation.study import Film
from truelag.analysis.evaluation.timing import Start
from truelag.analysis.gates.checkpoint_result import CheckpointResult
from truelag.analysis.report import fall_film, recording_plot
from truelag.analysis.report.evaluation_page import render_evaluation
from truelag.cli.overwrite import REPORT_MARK, check_same_kind

HOSTILE = '</script></title><script>alert(1)</script><img src=x onerror="alert(1)"><b>&amp; %{x} {{ 7*7 }}\''
AGES_S = np.full(round(20 / DT_S), 0.02)
STALLS = stalling(300, [(100, 0.3), (200, 0.08)])


@pytest.fixture(scope="module")
def failed():
    return evaluated({"walker": toy(0.2)}, STALLS, episodes=20)


def body_of(html):
    return html[html.index("<main>") : html.index("</main>")]


def packed_size(html):
    return len(re.search(r'id="data">([^<]*)', html)[1])


def poses_of(film):
    """Return the positions that the page draws, in robot sizes, in shape (tracks, frames, bodies, 3)."""
    return np.cumsum([track["moves"] for track in film["tracks"]], axis=-1).transpose(0, 3, 1, 2) / film["size"]


def test_the_page_opens_with_the_sentence_and_can_be_replaced(failed, tmp_path):
    html = render_evaluation(failed)
    assert re.sub(r"<[^>]*>", "", body_of(html)).strip().startswith(failed.headline)
    parts = ('verdict fail"', "What made it fall", "One fall", "fell after the stall at", "tolerates", "20 episodes of")
    places = [body_of(html).index(part) for part in parts]
    assert places == sorted(places)
    assert REPORT_MARK in html
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    check_same_kind(tmp_path / "report.html", "report", REPORT_MARK)


def test_only_the_stall_that_caused_falls_is_marked(failed):
    data = data_of(render_evaluation(failed))
    [[lane]], [[marks]] = data["recordings"], data["checkpoints"][0]["marks"]
    stalls = {round(at * lane["span_s"]): wait_s for at, wait_s in enumerate(lane["waits_s"]) if wait_s > 0.07}
    assert stalls == pytest.approx({100: 0.304, 200: 0.084})
    assert [one["time_s"] for one in marks["moments"]] == pytest.approx([100], abs=0.1)


def test_the_replayed_parts_are_those_that_a_robot_met_on_its_feet(failed):
    covered_s = data_of(render_evaluation(failed))["checkpoints"][0]["marks"][0][0]["covered_s"]
    episodes, times_s = failed.evaluation.studies["walker"].replay.episodes, np.arange(0.05, 300, 0.1)
    assert any(one.start.position * 300 + one.stood_s > 300 for one in episodes)
    met = np.any([(times_s - one.start.position * 300) % 300 < one.stood_s for one in episodes], axis=0)
    shown = np.any([(begin_s < times_s) & (times_s < end_s) for begin_s, end_s in covered_s], axis=0)
    assert 0.2 < met.mean() < 0.9
    assert np.count_nonzero(met != shown) <= 3  # the ends are rounded


def test_twelve_hours_are_small_and_keep_a_short_stall_and_an_outage():
    delays_s = np.random.default_rng(0).uniform(0.002, 0.01, 12 * 3600 * 10)
    delays_s[100_000:100_003], delays_s[300_000:300_100] = (0.3, 0.2, 0.1), np.nan
    lane = recording_plot.waits(Profile.from_delays({"action": delays_s}, 0.1)["action"])
    assert len(lane["waits_s"]) <= 1200
    assert [lane["waits_s"][int(time_s / lane["span_s"])] for time_s in (10_000, 30_000)] == [0.3, 10]
    assert np.count_nonzero(np.array(lane["waits_s"]) > 0.011) == 2


def test_a_mix_has_a_plot_for_each_recording_with_its_own_moments():
    mixed = stalling(60, []).mix(stalling(100, [(40, 0.3)]), weights=[3, 1])
    html = render_evaluation(evaluated({"walker": toy(0.2)}, mixed, episodes=20))
    assert re.findall("<h3>(.*)</h3>", html) == ["Recording 1, 75% of the mix", "Recording 2, 25% of the mix"]
    assert [lane["duration_s"] for [lane] in data_of(html)["recordings"]] == [60, 100]
    marks = data_of(html)["checkpoints"][0]["marks"]
    assert [[round(one["time_s"]) for one in lane["moments"]] for [lane] in marks] == [[], [40]]
    assert "of recording 2." in html


@pytest.mark.parametrize(
    ("policy", "profile", "remark", "shown"),
    [
        (toy(1), STALLS, "No episode fell under", ["recording"]),
        (toy(1, pushed_over=0.03), STALLS, "also fell with no delay", ["recording"]),
        (toy(0.2), None, "No profile was given", []),
        (toy(0.2, pushed_over=1), STALLS, "until the set-up is right", []),
        (toy(0.1), stalling(60, [], base_s=0.15), "steady delay is to blame", ["recording", "film"]),
    ],
    ids=["stands", "pushed over", "no profile", "wrong set-up", "steady delay"],
)
def test_what_does_not_apply_is_left_out(policy, profile, remark, shown):
    body = body_of(render_evaluation(evaluated({"walker": policy}, profile, episodes=60)))
    assert remark in body
    assert re.findall(r'<figure class="(\w+)"', body) == shown
    assert "a fall followed" not in body


@pytest.mark.parametrize("robot", [HUMANOID, QUADRUPED], ids=["humanoid", "quadruped"])
@pytest.mark.parametrize("degrees", range(0, 360, 45))
def test_a_fall_in_any_direction_is_across_the_screen(robot, degrees):
    tracks = track_of(AGES_S, None, robot, turn_radps=-0.1), track_of(AGES_S, 9, robot, np.radians(degrees), 0.2)
    film = fall_film.encode(Film(Start(0, 0.0), *tracks))
    calm, fallen = poses_of(film)
    assert [film["times_s"][at] for at in (0, film["fall"], -1)] == pytest.approx([4, 9, 9.6], abs=0.03)
    across, away, _ = fallen[film["fall"], 0]  # the robot tips about the origin
    assert abs(across) > 0.6 * abs(away)
    upright = film["times_s"].index(8)
    assert calm[upright] == pytest.approx(fallen[upright], abs=0.03)  # both are seen from one side, whatever their turn
    assert np.ptp(calm[upright, [2, 4], 0]) > 0.1  # one foot does not hide the other
    assert film["torso"] == (5 if robot is HUMANOID else None)


def test_a_simulation_that_diverged_is_still_filmed():
    fallen = track_of(AGES_S, 0.3)
    fallen.positions[-5:-3], fallen.positions[-3:] = 1e30, np.nan
    film = fall_film.encode(Film(Start(0, 0.0), track_of(AGES_S, None), fallen))
    assert poses_of(film).shape == (2, len(fallen.times_s), 10, 3)
    assert np.abs(poses_of(film)).max() < 200


def test_the_fall_opens_as_the_robot_topples_and_can_be_played(visit, failed):
    page = visit(render_evaluation(failed))

    def heights():
        return page.eval_on_selector_all(".head", "heads => heads.map(head => -head.getBBox().y)")

    def age_ms():
        return float(page.inner_text(".film output").split(" ms at ")[0])

    standing, toppling = heights()
    assert 100 < age_ms() < 200
    assert 0.3 * standing < toppling < 0.8 * standing
    marked = page.locator(".recording .plot").evaluate("plot => plot.data.find(one => one.name === 'moments')")
    assert (marked["x"], marked["y"]) == (pytest.approx([100], abs=0.1), [0.304])
    slider = page.locator(".film input")
    last = int(slider.get_attribute("max"))
    slider.fill(str(last - 60))
    assert heights() == pytest.approx([standing, standing], rel=0.02)
    assert age_ms() <= 30
    page.click(".film button")
    page.wait_for_function(f"() => document.querySelector('.film input').valueAsNumber === {last}")
    page.wait_for_selector(".film button:text('Play')")
    assert heights()[1] < 0.1 * standing
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_twenty_checkpoints_are_ranked_and_drawn_when_unfolded(visit, failed):
    plan, studies = evaluated({"sturdy": toy(1)}, STALLS, episodes=20).evaluation
    studies = {**{f"model_{at}": failed.evaluation.studies["walker"] for at in range(19)}, **studies}
    html = render_evaluation(
        CheckpointResult.of(failed.evaluation._make((plan, studies)), failed.recommendation, "lab.json", None)
    )
    assert packed_size(html) < 20 * packed_size(render_evaluation(failed))
    page = visit(html)
    assert page.locator(".comparison td:first-child").all_inner_texts()[:2] == ["sturdy", "model_0"]
    assert (page.locator(".js-plotly-plot").count(), page.locator(".head").count()) == (1, 0)
    page.locator(".checkpoint summary").last.click()
    page.locator(".checkpoint").last.locator(".fallen .limb").first.wait_for(state="attached")
    assert page.locator(".js-plotly-plot").count() == 3


def test_names_stay_text(visit):
    profile = Profile.from_delays({HOSTILE: STALLS["action"].delays_s}, 0.02)
    result = evaluated({HOSTILE: toy(0.2), "other": toy(0.2)}, profile, episodes=20)
    page = visit(render_evaluation(CheckpointResult.of(result.evaluation, result.recommendation, HOSTILE, None)))
    for place in ("title", "h1", ".comparison", ".checkpoint summary", ".waits b", ".fallen b", ".checkpoint table"):
        assert HOSTILE in page.locator(place).first.text_content()
    assert page.locator("img").count() == 0
