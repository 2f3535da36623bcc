"""Recognise a checkpoint's format, and gather its set-up from its YAML file, its metadata and the hook."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from truelag.analysis.evaluation.checkpoint.gym_config import translate_gym_config
from truelag.analysis.evaluation.checkpoint.hook import Hook
from truelag.analysis.evaluation.checkpoint.mjlab_metadata import translate_metadata
from truelag.analysis.evaluation.checkpoint.setup import Setup, read_setup
from truelag.analysis.evaluation.checkpoint.values import Section
from truelag.analysis.evaluation.checkpoint.yaml_file import read_yaml
from truelag.core.errors import TruelagError


def gather_setup(
    policy: Path, metadata: dict[str, str], config_path: Path | None, hook: Hook, assumptions: list[str]
) -> tuple[str, Setup]:
    """Return the format's name, and the set-up. Each key of the hook's SETUP replaces the export's."""
    config = Section(read_yaml(config_path), str(config_path)) if config_path else None
    env = config if config and config.has("decimation") and config.has("sim") else None
    where, values = str(config_path), dict[str, Any]()
    if config and config.has("kps"):
        form = "unitree_rl_gym's YAML"
        values = translate_gym_config(config, hook.setup, assumptions)
    elif config and not env:
        form, values = "deploy.yaml", config.values
        if not any(map(config.has, ("joint_ids_map", "step_dt", "observations"))):
            raise TruelagError(
                f"{where}: is not a policy's configuration. Give params/deploy.yaml, mjlab's params/env.yaml, or a "
                "file from unitree_rl_gym's deploy_mujoco/configs, as --config."
            )
    elif "observation_names" in metadata:
        form, where = "mjlab's metadata", str(policy)
        values = translate_metadata(metadata, where, env, hook.setup, assumptions)
    elif hook.setup:
        return "the hook's set-up", read_setup(Section(hook.setup, hook.where, "SETUP's "))
    else:
        raise TruelagError(
            f"{policy}: nothing describes its observations and gains. Give its deploy.yaml, or unitree_rl_gym's YAML "
            "file, as --config. For another format, write a --hook with SETUP, as docs/checkpoints.md shows."
        )
    if hook.setup:
        where = f"{where} with {hook.where}"
    return form, read_setup(Section({**values, **hook.setup}, where))
