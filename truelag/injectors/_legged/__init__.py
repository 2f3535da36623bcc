"""Delay the observations of a legged_gym environment. These modules import torch, which must load after Isaac Gym.

A repository's `compute_observations` reads the state, adds noise and stacks a history in one method, so no hook lies
between those stages. The mixin therefore lets it run as usual, and then corrects the newest frame:

    attributes    walks and copies the containers and helper objects that hold tensors
    dry_run       calls the method without noise, and undoes what it wrote
    sources       finds what each column is computed from, by disturbing one tensor at a time
    columns       chooses the columns that come from the robot, or checks those that are given
    history       finds where the method keeps the newest frame for later steps
    physics       samples the state at each physics step
    watch         checks over the first steps what a single state cannot show
    observations  replaces those columns by what has arrived, and keeps this step's noise

`actions` uses the same dry runs to check `_compute_torques`.
"""
