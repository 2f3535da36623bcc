"""Test the report's page, mostly in a browser."""

import numpy as np
import pytest
from labs import simulated_lab
from support import run_of, stream_of

from truelag.analysis.evaluation.cartpole import Trial
from truelag.analysis.report import canvas
from truelag.analysis.report.page import render
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.derive.streams import derive_streams

HOSTILE = '<img src=x onerror="document.title=1">$\\frac{$ & {{ 7*7 }}'


def bursty(count=5000):
    """Return delays in milliseconds with one stall and one burst of loss."""
    delays = 2 + np.random.default_rng(0).exponential(1, count)
    delays[1000:1030] += np.arange(300, 0, -10)
    delays[3000:3010] = np.nan
    return delays


@pytest.fixture
def visit(browser, tmp_path):
    """Yield a function that opens a page, and check afterwards that the page loaded nothing and raised nothing."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, events.append)

    def visit(html):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield visit
    page.close()
    assert events == [(tmp_path / "report.html").as_uri()]


def test_the_page_opens_with_findings_and_shows_each_stream(visit):
    run = run_of(stream_of(bursty(), name="rtt"), stream_of(bursty() / 2, name="other"))
    page = visit(render([run], [Trial("replay", "Replay", 25, 100)])[0])
    findings = page.locator(".findings")
    assert "the receiver fell 30" in findings.inner_text()
    assert findings.bounding_box()["y"] < page.viewport_size["height"] / 2
    assert "25% fell" in page.inner_text(".trials")
    assert page.locator(".stream").count() == 2
    for section in page.locator(".stream").all():
        assert section.locator("h3").all_inner_texts() == ["Delay over time", "The tail", "Loss"]
        assert section.locator("tr", has_text="lost").first.inner_text().split() == ["lost", "10", "(0.2%)"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True] * 6
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_lab_has_a_map_with_each_link_s_control_rate(visit):
    hosts = dict.fromkeys(("workstation", "robot", "<b>x</b>"), (0, 0))
    links = {"wifi": ("workstation", "robot", 9, 6), "cable": ("workstation", "robot", 0.1, 0.1)}
    run, _ = simulated_lab(hosts, links | {"<i>y": ("robot", "<b>x</b>", 1, 1)})
    run.info["hosts"]["gone"] = {"state": "missing", "reach": "ssh"}
    run.info["lab"]["probes"]["dead"] = {"from": "robot", "to": "gone", "target": "gone", "state": "missing"}
    page = visit(render([derive_streams(run)])[0])
    assert page.locator(".map .host text:not(.remark)").all_text_contents() == [*hosts, "gone"]
    labels = page.locator(".map .label text").all_text_contents()
    assert [label.split(": ")[0] + label.partition(",")[2] for label in labels] == [
        *("wifi 50 Hz", "cable 1,000 Hz", "<i>y 200 Hz", "dead")
    ]
    assert (page.locator(".map .absent").count(), page.locator(".map b, .map i, td i").count()) == (3, 0)
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_users_text_stays_text(visit):
    stream = stream_of(bursty(), name=HOSTILE, origin=HOSTILE, notes=(Finding("x", HOSTILE, HOSTILE),))
    page = visit(render([Run(HOSTILE, [stream], {"command": [HOSTILE]})])[0])
    assert page.title() == f"Timing report: {HOSTILE}"
    assert HOSTILE in page.inner_text(".stream h2")
    assert page.locator("img").count() == 3


def test_a_single_spike_in_a_million_is_drawn_and_the_page_stays_small(visit):
    delays = np.random.default_rng(0).uniform(2, 3, 1_000_000)
    delays[654_321] = 900
    html, _ = render([run_of(stream_of(delays, 1))])
    assert len(html) < 600_000
    columns_of_ink_near_the_top = """() => {
        const image = document.images[0], context = new OffscreenCanvas(1000, 250).getContext("2d");
        context.drawImage(image, 0, 0, 1000, 250);
        const row = context.getImageData(0, 40, 1000, 1).data;
        return [...Array(1000).keys()].filter(x => row[4 * x + 2] - row[4 * x] > 30);
    }"""
    inked = visit(html).evaluate(columns_of_ink_near_the_top)
    assert inked
    assert 650 < min(inked) <= max(inked) < 700


def test_the_envelope_keeps_both_extremes():
    delays = np.ones(100_000)
    delays[[7, 99_999]] = 0.1, 50
    envelope = canvas.envelope(np.arange(100_000.0), delays)
    assert (len(envelope.at), envelope.low.min(), envelope.high.max(), set(envelope.median)) == (
        canvas.COLUMNS,
        0.1,
        50,
        {1},
    )


@pytest.mark.parametrize("delays", [[], [5], [np.nan] * 3, [0] * 50, [5] * 50, [-4, 3, np.nan], [0, 1e6]])
@pytest.mark.filterwarnings("error::UserWarning")
def test_odd_streams_still_get_a_page(delays):
    html, (analysis,) = render([run_of(stream_of(delays))])
    assert f"<td>{analysis.streams['link']['count']}</td>" in html
