"""Test that the registry's checks declare the codes that they give, and run on the streams that they should."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from support import codes, stream_of

from truelag.analysis.findings import analyse, measurement, registry
from truelag.analysis.findings.analyse import findings_of
from truelag.analysis.loops import summary as loop_summary
from truelag.analysis.stats.summary import describe
from truelag.core.finding_catalogue import CATALOGUE, Effect
from truelag.core.findings import Finding, codes_with
from truelag.timesync import clock_findings

CHECKS = [check for name, checks in vars(registry).items() if name.endswith("_CHECKS") for check in checks]
LOOP = {"loop": "arm", "period_s": 0.01}
SECONDARY = {"target": "robot", "same_messages_as": "rtt", "timestamps": {"t1": "user"}}


def codes_in(source):
    """Return the codes of the findings that some source code builds."""
    return set(re.findall(r'Finding\(\s*"([^"]+)"', source))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.function.__name__)
def test_a_check_declares_catalogued_codes_and_all_that_it_builds(check):
    assert check.codes
    assert codes_in(inspect.getsource(check.function)) <= set(check.codes) <= CATALOGUE.keys()


def test_every_check_is_registered_and_every_code_is_declared():
    sources = [path.read_text(encoding="utf-8") for path in Path(registry.__file__).parent.glob("*.py")]
    defined = re.findall(r"^def (check_\w+)", "\n".join(sources), re.MULTILINE)
    registered = [check.function.__name__ for check in CHECKS]
    assert sorted(defined) == sorted([*registered, analyse.check_has_delays.__name__])
    built = codes_in("\n".join([*sources, *map(inspect.getsource, (clock_findings, loop_summary))]))
    # No stream's own delays show these.
    of_daemons = {"not-synchronised", "competing-daemons", "sync-coarse", "falseticker", "negative-path"}
    assert built - of_daemons == {code for check in CHECKS for code in check.codes}


def test_every_effect_in_the_catalogue_reaches_the_gates():
    assert {code for check in registry.VALIDITY for code in check.codes} == codes_with(Effect.INVALID)
    # The gates find these among a run's notes, where no check's findings go.
    assert not {code for check in CHECKS for code in check.codes} & codes_with(Effect.INCOMPLETE)


@pytest.mark.parametrize(
    ("labels", "alone", "expected"),
    [
        ({}, False, {"loss", "short-recording"}),
        ({"kind": None}, False, {"loss", "short-recording"}),
        ({"kind": "period"}, False, set()),
        ({"kind": "age"}, False, set()),
        ({"kind": "lateness"}, False, {"unsent"}),
        ({"kind": "lateness", "details": LOOP}, False, {"short-recording"}),
        ({"kind": "compute", "details": LOOP}, False, {"short-recording"}),
        ({"kind": "period", "details": LOOP}, False, set()),
        ({"details": SECONDARY}, False, {"user-timestamps"}),
        ({"details": SECONDARY}, True, {"loss", "short-recording", "user-timestamps"}),
    ],
)
def test_a_streams_role_and_kind_select_its_checks(labels, alone, expected):
    stream = stream_of([2, 3, np.nan, 2, 3], **labels)
    assert codes(findings_of(stream, describe(stream), alone=alone)) == expected


def test_a_check_runs_only_if_one_of_its_codes_is_wanted(monkeypatch):
    calls = []

    def check(stream, stats):
        calls.append(stream.name)
        return [Finding("reordering", "info", "first"), Finding("duplicates", "info", "second")]

    others = registry.StreamCheck(measurement.check_origin, ["not-measured"])
    monkeypatch.setattr(analyse, "STREAM_CHECKS", [registry.StreamCheck(check, ["reordering", "duplicates"]), others])
    stats = describe(stream := stream_of([2, 3], origin="synthetic"))
    assert codes(findings_of(stream, stats, unwanted=["reordering", "duplicates"])) == {"not-measured"}
    assert calls == []
    assert codes(findings_of(stream, stats, unwanted=["reordering"])) == {"duplicates", "not-measured"}
