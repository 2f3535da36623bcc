"""Load an exported policy and its scene, as a robot that is ready to run."""

from __future__ import annotations

from truelag.analysis.evaluation.checkpoint.formats import gather_setup
from truelag.analysis.evaluation.checkpoint.hook import Hook
from truelag.analysis.evaluation.checkpoint.mjlab_metadata import joint_names_in
from truelag.analysis.evaluation.checkpoint.networks import Network, load_network
from truelag.analysis.evaluation.checkpoint.robot import Robot
from truelag.analysis.evaluation.checkpoint.scene import build_scene
from truelag.analysis.evaluation.checkpoint.sources import Sources, find_config, find_network, find_scene
from truelag.analysis.evaluation.checkpoint.terms import check_known


def load_robot(sources: Sources) -> Robot:
    """Return the robot, or raise a TruelagError that names what is unknown or does not match."""
    hook, path = Hook(sources.hook), find_network(sources.policy)
    network: Network = hook.load_network(path) or load_network(path)
    assumptions: list[str] = []
    form, setup = gather_setup(path, network.metadata, find_config(sources), hook, assumptions)
    check_known(setup, hook)
    scene = build_scene(find_scene(sources.model), setup, joint_names_in(network.metadata), assumptions)
    return Robot(network, setup, scene, hook, form, assumptions)
