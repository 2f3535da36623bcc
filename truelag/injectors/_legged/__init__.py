"""Delay the observations of a legged_gym environment. These modules import torch, which must load after Isaac Gym.

A repository's `compute_observations` reads the state, adds noise and stacks a history in one method, so no hook lies
between those stages. The mixin therefore lets it run as usual, and then corrects the newest frame:

    dry_run       calls the method without noise, and undoes what it wrote
    columns       finds the columns that come from the robot, by disturbing one input at a time
    history       finds where the method keeps the newest frame for later steps
    physics       samples the state at each physics step
    observations  replaces those columns by what has arrived, and keeps this step's noise
"""
