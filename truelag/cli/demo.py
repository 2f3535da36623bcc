from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import Force, Json
from truelag.core.units import SECOND, format_share

_RATE_HZ, _DURATION_S = 250, 18


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where results go.")] = Path(
        "truelag-demo"
    ),
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Do the whole job on this machine, in half a minute."""
    from truelag.cli.terminal import print_analysis, print_json, print_table, probe_display, say
    from truelag.core.recording import check_output
    from truelag.lab.emulated_link import UNSYNCHRONISED, WIFI_LIKE, emulated_link
    from truelag.probes.link.recorder import record_link
    from truelag.probes.settings import Settings
    from truelag.system.signals import stop_on_signals

    paths = {"run": output / "run", "profile": output / "profile.json", "report": output / "report.html"}
    check_output(paths["run"], force=force)
    say(f"1/4 Probing a reflector with a wrong clock, over emulated Wi-Fi, at {_RATE_HZ} Hz for {_DURATION_S} s")
    with (
        emulated_link(WIFI_LIKE, UNSYNCHRONISED) as address,
        stop_on_signals() as stop,
        probe_display(_DURATION_S * SECOND) as watch,
    ):
        settings = Settings(str(address), _RATE_HZ, _DURATION_S * SECOND)
        record_link(settings, paths["run"], force=force, origin="emulated", stop=stop, watch=watch)

    from truelag.analysis.evaluation import cartpole
    from truelag.analysis.profiling.build import make_profile
    from truelag.analysis.report.page import render
    from truelag.core.files import replace_file
    from truelag.core.profile import Profile
    from truelag.readers import load

    say("2/4 Making a profile")
    run = load(paths["run"])
    make_profile([run]).profile.save(paths["profile"])
    say(f"3/4 Balancing {cartpole.ROBOTS:,} cart-poles across that link")
    trials = cartpole.trials(Profile.load(paths["profile"])["rtt"])
    say("4/4 Writing the report")
    page, (analysis,) = render([run], trials)
    replace_file(paths["report"], page)

    if as_json:
        fell = {trial.key: trial.fell / trial.robots for trial in trials}
        print_json({**{key: str(path) for key, path in paths.items()}, **analysis.to_json(), "fall_share": fell})
    else:
        print()
        print_analysis(analysis, as_json=False)
        print()
        print_table({"fell": {trial.label: format_share(trial.fell / trial.robots) for trial in trials}}, "cart-poles")
    say(f"Open {paths['report']}. Beside it are the recording, run/, and profile.json.")
