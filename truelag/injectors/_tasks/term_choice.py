"""Choose which terms of a manager-based task to delay, and say what was chosen, for both `delay_task`s."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, printable, read_bytes
from truelag.core.profile import Profile
from truelag.injectors._common import Options, load_channel
from truelag.injectors._engine.validation import warn
from truelag.injectors._tasks.plan import Stepping, TaskPlan, plan_task
from truelag.injectors._tasks.terms import profile_path

# Terms are known by their functions' names, which the simulators and the repositories built on them share.
_FROM_THE_ROBOT = frozenset(
    """
    base_ang_vel base_lin_vel base_pos_z projected_gravity projected_gravity_from_sensor builtin_sensor
    root_ang_vel_w root_lin_vel_w root_pos_w root_quat_w body_pose_w body_projected_gravity_b body_incoming_wrench
    joint_effort joint_pos joint_pos_limit_normalized joint_pos_rel joint_vel joint_vel_rel
    imu_ang_vel imu_lin_acc imu_orientation imu_projected_gravity pva_orientation pva_projected_gravity
    foot_air_time foot_contact foot_contact_forces foot_height height_scan robot_body_ori_b robot_body_pos_b
    ee_to_object_distance ee_velocity object_position_in_robot_root_frame pole_angle_cos_sin
    """.split()  # noqa: SIM905
)
_FROM_THE_HOST = frozenset(
    ("generated_commands", "last_action", "gait_phase", "phase", "current_time_s", "remaining_time_s", "age")
)
_COMMAND_AND_ROBOT = frozenset(
    ("motion_anchor_ori_b", "motion_anchor_pos_b", "object_to_goal_distance", "target_position")
)
_STATELESS = _FROM_THE_ROBOT | _FROM_THE_HOST | _COMMAND_AND_ROBOT  # any other may count on one call in a policy step
_POLICY_GROUPS = ("actor", "policy")
_PRIVILEGED_GROUPS = ("critic", "privileged", "teacher")
_AT_POLICY_STEP = {"interpolated": "but interpolated between policy steps", "policy": "but rounded up to policy steps"}

_summaries: dict[int, str] = {}  # by a hash of all that decides each, since it takes a while to compute
_printed: set[str] = set()


class Task(NamedTuple):
    """Describe a task's configuration in terms that suit both simulators."""

    actions: Mapping[str, Any]  # the terms' configurations, by name
    observations: Mapping[str, Mapping[str, Any]]  # the same, by group
    physics_dt: float
    decimation: int
    is_delayed: Callable[[Any], bool]  # whether an action or observation term is delayed by truelag already
    can_sample: Callable[[Any], bool]  # whether the simulator can compute an observation term at each physics step
    own_delays: Sequence[str] = ()  # where the simulator's own delay is on, like "actuator 'legs'"
    action_stepping: Stepping = "physics"


class Delay(NamedTuple):
    """Hold the arguments of `delay_action` or `delay_observation` that follow the term."""

    profile: str
    channel: str
    options: Options


class Choice(NamedTuple):
    """Hold the delays that the adapter is to apply, and what it is to `announce`."""

    actions: dict[str, Delay]
    observations: dict[tuple[str, str], Delay]  # by group and term
    summary: str = ""
    warnings: Sequence[str] = ()


def choose_delays(
    task: Task,
    profile: PathLike | Profile,
    options: Mapping[str, Any],
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    physics_step: bool = True,
    inference: float | None = None,
    dead_time: float | None = None,
) -> Choice:
    """Return the delay of each term that needs one, a summary, and warnings of what the user must decide."""
    plan = plan_task(copy.copy(profile), options, inference=inference, dead_time=dead_time)
    sorting = _Sorting(task, _names(task, include, "include"), _names(task, exclude, "exclude"), plan)
    if not (sorting.actions or sorting.observations):
        raise TruelagError(f"delay_task found no term to delay. It left alone {sorting.describe_rest()}.")

    path, choice = profile_path(profile), Choice({}, {})
    for name in sorting.actions:
        choice.actions[name] = Delay(path, plan.channels["action"], plan.options)
    sent = {name: value for name, value in plan.options.items() if name != "initial"}  # that is an action
    unknown = []
    for group, name in sorting.observations:
        term = task.observations[group][name]
        sampled = physics_step and not options.get("interpolate") and task.can_sample(term)
        if sampled and function_name(term.func) not in _STATELESS:
            sampled = False
            unknown.append(label(group, name))
        how = {"physics_step": True} if sampled else {"interpolate": True}
        choice.observations[group, name] = Delay(path, plan.channels["observation"], {**how, **sent})
    for delay in (*choice.actions.values(), *choice.observations.values()):
        if isinstance(profile, Profile):  # the plan read a copy, so that a sweep sees only the channels that are used
            load_channel(profile, delay.channel)

    stepping = (task.physics_dt, task.decimation, task.action_stepping)
    if (key := hash((read_bytes(path), repr(choice), sorting.describe_rest(), stepping, *unknown))) not in _summaries:
        _summaries[key] = _summary(task, plan, choice, sorting, unknown)
    warnings = []
    if sorting.undecided:
        warnings.append(
            f"delay_task did not delay {_with_reasons(sorting.undecided)}. "
            "Name each in include=[...] to delay it, or in exclude=[...] to leave it."
        )
    if task.own_delays:
        warnings.append(
            f"The task has a delay of its own on {', '.join(task.own_delays)}. It adds to the replayed delay, and is "
            "not in the printed ages. Turn it off, unless it stands for a delay that the profile lacks."
        )
    return choice._replace(summary=_summaries[key], warnings=warnings)


def announce(summary: str, warnings: Iterable[str]) -> None:
    """Give a choice's warnings, and print its summary unless this process has done so."""
    if summary not in _printed:
        _printed.add(summary)
        print(summary, flush=True)
    for text in warnings:
        warn(text)


def listed(names: Iterable[str] | None, where: str) -> list[str]:
    """Return `include` or `exclude` as a list. It may also be one name, or None."""
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names] * (names is not None)
    if not all(isinstance(name, str) for name in found):
        raise TruelagError(f'delay_task\'s {where} takes names of terms, like ["joint_pos"], not {names!r}.')
    return list(map(str, found))


class _Sorting:
    """Sort a task's terms into those to delay and the rest."""

    def __init__(self, task: Task, include: set[str], exclude: set[str], plan: TaskPlan) -> None:
        self._task, self._include, self._exclude = task, include, exclude
        self.actions: list[str] = []
        self.observations: list[tuple[str, str]] = []
        self.undecided: dict[str, list[str]] = defaultdict(list)  # the names, by reason
        self._rest: dict[str, list[str]] = defaultdict(list)
        for name in sorted(include & exclude):
            raise TruelagError(f"delay_task: {name!r} is in both include and exclude.")
        if "action" in plan.channels:
            self._sort_actions()
        if "observation" in plan.channels:
            for group in task.observations:
                self._sort_group(group)

    def describe_rest(self) -> str:
        """Return the names of what is not delayed, with the reasons."""
        undecided = [name for names in self.undecided.values() for name in names]
        return _with_reasons({**self._rest, "not in include or exclude": undecided}) or "nothing"

    def _sort_actions(self) -> None:
        for name, term in self._task.actions.items():
            if self._task.is_delayed(term):
                self._leave(f"actions/{name}", "delayed already")
            elif f"actions/{name}" in self._exclude:
                self._leave(f"actions/{name}", "excluded")
            else:
                self.actions.append(name)

    def _sort_group(self, group: str) -> None:
        terms, whole = self._task.observations[group], f"{group}/*"
        if group in _POLICY_GROUPS and whole not in self._exclude:
            for name in terms:
                self._sort_term(group, name)
        elif named := [name for name in terms if {whole, f"{group}/{name}"} & self._include]:
            for name in named:
                self._sort_term(group, name)
            if len(named) < len(terms):
                self._leave(f"the rest of {group}", "not included")
        elif whole in self._exclude or group in _PRIVILEGED_GROUPS:
            self._leave(whole, "excluded" if whole in self._exclude else "privileged")
        elif not all(f"{group}/{name}" in self._exclude or self._task.is_delayed(terms[name]) for name in terms):
            self.undecided["a group that the policy may or may not read"].append(whole)

    def _sort_term(self, group: str, name: str) -> None:
        term, shown = self._task.observations[group][name], label(group, name)
        function = function_name(term.func)
        if self._task.is_delayed(term):
            self._leave(shown, "delayed already")
        elif f"{group}/{name}" in self._exclude:
            self._leave(shown, "excluded")
        elif f"{group}/{name}" in self._include or function in _FROM_THE_ROBOT:
            self.observations.append((group, name))
        elif function in _FROM_THE_HOST:
            self._leave(shown, "known on the policy's host")
        elif f"{group}/*" in self._include:
            self.observations.append((group, name))
        elif function in _COMMAND_AND_ROBOT:
            self.undecided["the robot's state combined with a command, which would be delayed too"].append(shown)
        else:
            self.undecided[f"computed by {function}, which truelag does not know"].append(shown)

    def _leave(self, name: str, reason: str) -> None:
        self._rest[reason].append(name)


def _with_reasons(names_by_reason: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items() if names)


def label(group: str, name: str) -> str:
    """Return an observation term's name as `include` and `exclude` take it."""
    return name if group in _POLICY_GROUPS else f"{group}/{name}"


def function_name(func: Any) -> str:
    """Return the name of a term's function or class. Isaac Lab 3.0 may give it as the text "module:name"."""
    if isinstance(func, str):
        return str(func).rpartition(":")[2]
    return str(getattr(func, "__name__", type(func).__name__))


def _names(task: Task, given: Iterable[str], where: str) -> set[str]:
    """Return the names in `include` or `exclude`, each as "GROUP/TERM", "GROUP/*" or "actions/TERM"."""
    known: dict[str, list[str]] = {f"actions/{name}": [f"actions/{name}"] for name in task.actions}
    for group, terms in task.observations.items():
        for name in ("*", *terms):
            for spelling in {f"{group}/{name}", f"{group}/*" if name == "*" else label(group, name)}:
                known.setdefault(spelling, []).append(f"{group}/{name}")
    names = listed(given, where)
    for name in names:
        if name not in known:
            raise UnknownNameError(f"delay_task's {where}", "term", name, sorted(known))
    return {full for name in names for full in known[name]}


def _summary(task: Task, plan: TaskPlan, choice: Choice, sorting: _Sorting, unknown: Sequence[str]) -> str:
    """Return the lines to print. The ages are those of the terms that are sampled at the physics step, if any are."""
    by_stepping: dict[Stepping, list[str]] = {"physics": [], "interpolated": [], "policy": []}
    for (group, name), (_, _, options) in choice.observations.items():
        at_policy_step: Stepping = "interpolated" if options.get("interpolate") else "policy"
        by_stepping["physics" if options.get("physics_step") else at_policy_step].append(label(group, name))
    stepping, *others = [one for one, names in by_stepping.items() if names] or ["physics"]
    terms = {"action": list(choice.actions), "observation": by_stepping[stepping]}
    unused = [direction for direction in plan.channels if not terms[direction]]
    terms.update({direction: ["NO TERM, though the ages below include this delay"] for direction in unused})
    first, observation, action, *ages = plan.describe(
        task.physics_dt, task.decimation, observation=stepping, action=task.action_stepping, terms=terms
    ).split("\n")
    added = [f"  observation: the same, {_AT_POLICY_STEP[one]}: {', '.join(by_stepping[one])}" for one in others]
    if unknown:
        added.append(
            "  not sampled at the physics step, since a function that truelag does not know may keep state: "
            f"{', '.join(unknown)}. For one that keeps none, use delay_observation(..., physics_step=True)."
        )
    rest = f"  left alone: {sorting.describe_rest()}"
    return "\n".join([first, observation, *map(printable, added), action, printable(rest), *ages])
