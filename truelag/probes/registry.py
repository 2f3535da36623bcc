"""List the probes, and turn a TARGET and its options into checked `Settings`."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

from truelag.core.entry_points import load_plugins
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import hide_passwords
from truelag.core.plugins import PROBES, load_object
from truelag.probes.options import DSCP, KEY, POISSON, RATE, SIZE, TIMESTAMPS, Option, OptionValues
from truelag.probes.settings import DEFAULT_DURATION_NS, Settings, SettingsJson
from truelag.probes.spec import ProbeSpec, RecorderKind

# Each package has a module `spec` with a tuple `SPECS`. Help lists the probes in this order.
_PACKAGES = (
    "truelag.probes.link",
    "truelag.probes.policy",
    "truelag.probes.mocap",
    "truelag.probes.ros",
    "truelag.probes.dds",
    "truelag.probes.video",
    "truelag.probes.loop",
    "truelag.probes.process",
)
_LEROBOT_SCHEMES = ("lerobot://", "grpc://")
_CAMERAS = ("rtsp://", "rtsps://", "rtmp://", "/dev/video")
_RESERVED_NAMES = ("target", "output", "duration", "emulated", "force", "json", "as_json", "help", "from", "publisher")


def _collect_options(specs: Sequence[ProbeSpec]) -> dict[str, Option[Any]]:
    """Return the general version of each option by name, in the order of help: the probes' own are in the middle."""
    first: tuple[Option[Any], ...] = (RATE, SIZE)
    last: tuple[Option[Any], ...] = (DSCP, POISSON, KEY, TIMESTAMPS)
    options = {option.name: option for option in first}
    for spec in specs:
        for option in spec.options:
            if all(option.name != shared.name for shared in last):
                options.setdefault(option.name, option)
    options.update({option.name: option for option in last})
    for spec in specs:
        for option in spec.options:
            _check_declaration(spec, option, options[option.name])
    return options


def _check_declaration(spec: ProbeSpec, option: Option[Any], general: Option[Any]) -> None:
    """Raise a TypeError for an option that would break other probes, since all share one command line."""
    if option.name in _RESERVED_NAMES:
        raise TypeError(f"{spec.usage}: the name {option.name!r} is taken by the command line or the lab file.")
    if option.accepts != general.accepts:
        raise TypeError(f"{spec.usage}: another probe has an option {option.name!r} of another type. Rename this one.")
    if option.default is True:
        raise TypeError(f"{spec.usage}: the switch {option.name!r} must default to False. Name its opposite.")


def _check_plugin(spec: ProbeSpec, others: Sequence[ProbeSpec]) -> None:
    """Raise a TypeError for a plug-in's probe that cannot work, or that would change what another probe does."""
    if not re.fullmatch(r"[a-z][a-z0-9+-]+:(//)?", spec.scheme):
        raise TypeError(f"the scheme {spec.scheme!r} should be like 'name:' or 'name://', in lower case")
    if spec.recorder_kind is not RecorderKind.FEED or not spec.feed_kind or not spec.derivation:
        raise TypeError(f"{spec.usage} needs a feed_kind and a derivation")
    for other in others:
        is_same_kind = other.feed_kind == spec.feed_kind and other.derivation != spec.derivation
        if is_same_kind or other.scheme.partition(":")[0] == spec.scheme.partition(":")[0]:
            raise TypeError(f"{spec.usage} has the {'feed_kind' if is_same_kind else 'scheme'} of {other.usage}")
    _collect_options([*others, spec])


def _load_specs() -> tuple[ProbeSpec, ...]:
    """Return the built-in probes, and then those of each plug-in whose probes all fit in beside them."""
    specs = [spec for package in _PACKAGES for spec in load_object(f"{package}.spec:SPECS")]

    def add(module: Any, package: str) -> None:
        for index, spec in enumerate(module.SPECS):
            _check_plugin(spec, [*specs, *module.SPECS[:index]])
        specs.extend(module.SPECS)

    load_plugins(PROBES, add)
    return tuple(specs)


SPECS = _load_specs()
OPTIONS = _collect_options(SPECS)


def find_spec(target: str) -> ProbeSpec:
    """Return the probe whose scheme begins the target, in either case. A target with no scheme is a reflector."""
    lower = target.lower()
    spec = max((spec for spec in SPECS if lower.startswith(spec.scheme)), key=lambda spec: len(spec.scheme))
    if not spec.scheme and lower.startswith(_LEROBOT_SCHEMES):
        raise TruelagError(
            f"{target}: truelag does not probe gRPC. A new client resets LeRobot's policy server, and takes the "
            "robot's actions. Time the robot's own client with examples/lerobot_client.py: see docs/policy-server.md."
        )
    if not spec.scheme and lower.startswith(_CAMERAS):
        raise TruelagError(f"To measure a camera, write video:{hide_passwords(target)}. See docs/video.md.")
    if not spec.scheme and (unknown := re.match(r"[^:\[]*:/+", lower)):
        raise UnknownNameError(target, "kind of TARGET", unknown[0], [one.scheme or "HOST[:PORT]" for one in SPECS])
    return spec


def make_settings(
    target: str, given: OptionValues, duration_ns: int = DEFAULT_DURATION_NS, *, dashes: str = "--"
) -> Settings:
    """Return checked settings, or raise a TruelagError.

    Args:
        target: any TARGET.
        given: values by option name. An option that is absent or None counts as not set, and so does one at the
            probe's default, unless it is adaptive.
        duration_ns: how long to record.
        dashes: what precedes an option's name in an error message. A lab file's keys have nothing before them.
    """
    spec, values = find_spec(target), {}
    for name, value in given.items():
        own = spec.find_option(name)
        option = own or OPTIONS[name]
        if value is not None and (option.is_adaptive or value != option.default):
            if own is None or own.is_fixed:
                raise TruelagError(f"{target}: {spec.noun} takes no {option.flag(dashes)}. Leave it out.")
            values[name] = value
    settings = Settings(spec, target, duration_ns, values)
    settings.check_target()
    if duration_ns <= 0:
        raise TruelagError(f"{dashes}duration must be longer than zero.")
    for option in spec.all_options:
        option.check(values, dashes)
    return settings


def load_value(spec: ProbeSpec, name: str, argument: Any) -> Any:
    """Return an option's value, given what the user wrote: the file's content if the option takes a path."""
    return (spec.find_option(name) or OPTIONS[name]).load(argument)


def settings_from_arguments(target: str, arguments: Mapping[str, Any], duration_ns: int) -> Settings:
    """Return checked settings from a command line's parsed arguments, which hold every option by name."""
    spec = find_spec(target)
    return make_settings(target, {name: load_value(spec, name, arguments[name]) for name in OPTIONS}, duration_ns)


def settings_from_json(encoded: SettingsJson) -> Settings:
    """Return the settings that `Settings.to_json` wrote in this process's parent, which has checked them."""
    return Settings(find_spec(encoded["target"]), encoded["target"], encoded["duration_ns"], encoded["values"])
