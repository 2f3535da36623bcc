"""Follow the manual's recipe through mjlab's own `train` and `play`, and on to `truelag evaluate` and `sweep`."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from recipes import blocks
from simulators import script_command
from support import ROOT, cli

from truelag import Profile

pytestmark = pytest.mark.timeout(900)  # Warp compiles its kernels at the first start


@pytest.fixture(scope="module")
def folder(extra, tmp_path_factory):
    """Return a folder with the recipe's files, in which the commands have run."""
    extra("mjlab")
    folder = tmp_path_factory.mktemp("recipe")
    Profile.from_delays({"action": [0.04], "observation": [0.01]}, period=1).save(folder / "lab.json")
    (folder / "delayed_tasks.py").write_text(blocks("mjlab", "python")[0])
    install(extra("tomllib").loads(blocks("mjlab", "toml")[0])["project"], folder)
    command = script_command(Path(__file__).with_name("in_mjlab.py"))
    done = subprocess.run(command, cwd=folder, env=variables(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (folder / "printed.txt").write_text(done.stdout)
    return folder


def install(project, folder):
    """Write the metadata that `pip install` would, in place of changing this environment."""
    metadata = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {module}" for name, module in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def variables(folder):
    path = os.pathsep.join(map(str, (folder, ROOT, ROOT / "tests")))
    return {**os.environ, "PYTHONPATH": path, "XDG_CACHE_HOME": str(folder / "cache")}


def seen(folder, name):
    """Return a command's warnings, and its last step's ages in ms: a row for the action, and one for observations."""
    command = json.loads((folder / "seen.json").read_text())[name]
    return command["warnings"], np.rint(np.array(command["ages"][-1]) * 1000)


def run_folder(folder, name):
    (found,) = folder.glob(f"logs/rsl_rl/g1_velocity/*_{name}")
    return found


def exported(folder, name):
    (path,) = run_folder(folder, name).glob("*.onnx")
    return path


def test_the_registered_task_resumes_and_plays_with_its_delay(folder):
    before, _ = (folder / "printed.txt").read_text().split(f"replaying {folder / 'lab.json'}")
    assert "_resumed" in before  # and so not at import, nor while the task without delay was trained
    for name in ("resumed", "played"):
        warnings, (action, observation) = seen(folder, name)
        assert not warnings
        assert (action >= 55).all()  # the delay, and three physics steps for which the action is held
        assert (observation >= 10).all()


def test_sampling_with_no_delay_trains_the_very_same_policy(folder):
    assert exported(folder, "instant").read_bytes() == exported(folder, "plain").read_bytes()


def test_the_export_differs_from_a_plain_one_only_in_its_weights(folder, extra):
    delayed, plain = (extra("onnx").load(exported(folder, name)) for name in ("resumed", "plain"))
    assert delayed != plain
    assert "observation_names" in {entry.key for entry in delayed.metadata_props}
    for weights in (*delayed.graph.initializer, *plain.graph.initializer):
        weights.ClearField("raw_data")
    assert delayed == plain


def test_a_ramp_says_where_it_stands_and_continues_from_a_checkpoint(folder):
    (warning,), ages = seen(folder, "ramp")
    assert "to 0% at step 0" in warning
    assert ages.tolist() == [[15, 15], [0, 0]]
    (warning,), ages = seen(folder, "played_half_way")
    assert "to 50% at step 8" in warning
    assert ages.tolist() == [[35], [5]]


def test_evaluate_takes_the_runs_folder(folder, extra):
    model = Path(extra("mjlab").__file__).parent / "asset_zoo/robots/unitree_g1/xmls/g1.xml"
    policy = run_folder(folder, "resumed")
    options = ("--model", model, "--profile", folder / "lab.json", "--episodes", 2, "--jobs", 1, "--json")
    (result,) = json.loads(cli("evaluate", policy, *options, status=3).stdout)["policies"]
    assert result["no_delay"]["fall_share"] == 1  # after eight steps of training, hence "inconclusive"


def test_sweep_runs_the_task_with_each_of_its_profiles(folder):
    (checkpoint,) = run_folder(folder, "resumed").glob("*.pt")
    recipe = blocks("mjlab", "python")[1].replace('"RUN/model_1000.pt", 256, 1000', f"{str(checkpoint)!r}, 2, 5")
    recipe = recipe.replace("return fell", 'return {"fell": fell, "age_s": age(env.unwrapped, "action")}')
    recipe += "import simulators\nfrom truelag.injectors.mjlab import age\n"
    (folder / "walk.py").write_text(f"{recipe}simulators.compile_kernels_quickly()\n")
    options = ("--delays", "20ms", "--scales", "1.5", "--seeds", 1, "--jobs", 1, "-o", "sweep", "--json")
    done = cli("sweep", "lab.json", "--policy", "walk.py:falls", *options, cwd=folder, env=variables(folder))
    result = json.loads(done.stdout)["policies"]["walk.py:falls"]
    ages = [result[axis]["metrics"]["age_s"][0]["mean"] for axis in ("delays", "scales")]
    assert ages == pytest.approx([0.020 + 0.015, 1.5 * 0.04 + 0.015])
