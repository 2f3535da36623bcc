"""Delay a command: all that the method which processes an action hands to the method which applies it.

The first method stands for the policy's host and the second for the robot, so the message between them is the tensors
that the first writes and the second reads. The second runs with the values that have arrived. All other code, such as
rewards and observations, sees the values that were sent.
"""

from __future__ import annotations

import copy
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._tasks.attributes import Path, arrays, get, names_read, put, simulator_parts, spelled, written_by
from truelag.injectors.delay_line import DelayLine

Method = Callable[[], Any]


class Command:
    """Pass the command of an action term or a direct task through a line, which is stepped each time it is applied.

    The first step shows which tensors make up the command, and later steps are checked against it.

    Args:
        owner: the term or the task.
        env: its environment.
        line: carries the command.
        methods: the names of the two methods, for messages.
        usual: the attribute in which such an owner usually keeps its command. If it does apply that, then another part
            that cannot be delayed gives a warning and not an error.
        remedy: ends each message.
    """

    def __init__(
        self, owner: Any, env: Any, line: DelayLine, methods: tuple[str, str], *, usual: str = "", remedy: str = ""
    ) -> None:
        self._owner, self._env, self._line, self._usual, self._remedy = owner, env, line, (usual,), remedy
        self._process, self._apply = methods
        self._simulator: dict[int, Any] = {}
        self._written: list[Path] = []  # in the first step
        self._setters: list[str] = []  # the methods of assets that were used then, to write to the simulation
        self._paths: list[Path] = []  # of the command, once it has been applied
        self._watched: list[Path] = []  # what is applied besides, and so must not be written later
        self._unread: set[str] = set()  # the attributes that are written besides, and so must not be applied later
        self._only = ""  # the usual attribute, if that is the whole command
        self._applies_usual = False
        self._message: Any = None

    def prepare(self, process: Method) -> None:
        """Run the method that processes an action, and see what it writes."""
        if not self._paths:
            self._prepare_first(process)
            return
        if not self._watched:
            process()
            return
        late = written_by(process, lambda: {path: get(self._owner, path) for path in self._watched})
        for path in filter(self._may_be_command, late):
            self._watched.remove(path)
            self._doubt(
                f"writes {spelled(self._owner, path)} in {self._process} now, but did not in the first step, so it is "
                "not delayed. Assign it in every step."
            )

    def apply(self, apply: Method) -> None:
        """Run the method that applies an action, with the message that has arrived."""
        if not self._paths:
            self._apply_first(apply)
            return
        own = vars(self._owner)
        hidden = {name: own.pop(name) for name in self._unread if name in own}
        try:
            if self._only:  # the usual case, which this makes cheap
                sent = hidden[self._only] = own[self._only]
                own[self._only] = self._line.step(sent)
                apply()
            else:
                self._with_arrived(self._paths, apply)
        except AttributeError as error:
            for name in self._unread:
                if repr(name) in str(error):
                    raise self.error(
                        f"reads self.{name} in {self._apply} now, but did not in the first step, so it is not delayed. "
                        "Read it in every step."
                    ) from error
            raise
        finally:
            own.update(hidden)

    def is_batch(self, value: Any) -> bool:
        """Return whether a value can be part of the message."""
        import torch

        return isinstance(value, torch.Tensor) and value.shape[:1] == (self._env.num_envs,) and value.numel() > 0

    def error(self, text: str) -> TruelagError:
        """Return an error that begins with the owner's name."""
        return TruelagError(f"{type(self._owner).__name__} {text}{self._remedy}")

    def _prepare_first(self, process: Method) -> None:
        self._simulator = simulator_parts(self._env, self._owner)
        used: set[str] = set()
        with ExitStack() as stack:
            for value in vars(self._owner).values() if self._owner is not self._env else ():
                if id(value) in self._simulator and hasattr(type(value), "write_data_to_sim"):
                    stack.enter_context(names_read(value, used))
            self._written = self._written_by(process)
        self._setters = sorted(name for name in used if name.startswith(("set_", "write_")))

    def _apply_first(self, apply: Method) -> None:
        """Apply the first action with a guess of the command, on a copy of the line. Then step the line itself.

        A line's first output is its first input, so a wrong guess changes nothing, unless the line has `initial`.
        """
        guess = self._batches([self._usual] if self._usual[0] else self._written)
        line, self._line = self._line, copy.deepcopy(self._line)
        read: set[str] = set()
        changed: list[Path] = []

        def watched_apply() -> None:
            with names_read(self._owner, read):
                apply()

        self._with_arrived(guess, lambda: changed.extend(self._written_by(watched_apply)))
        paths = self._choose(guess, read, changed)
        self._line, self._message, sent = line, None, [get(self._owner, path) for path in paths]
        for path, tensor, arrived in zip(paths, sent, self._arrived(sent)):
            if path not in guess and not arrived.allclose(tensor, equal_nan=True):
                raise self.error(f"applies {spelled(self._owner, path)}, which cannot take `initial`. Leave it out.")
        unset = [(name,) for name, value in vars(self._owner).items() if value is None]
        others = (*self._batches([*arrays(self._owner, self._simulator)]), *unset)
        self._watched = [path for path in others if path[0] in read and path not in (*paths, *self._written)]
        self._unread = {path[0] for path in self._written} - {path[0] for path in (*paths, *changed)} - read
        self._paths = paths
        if paths == [self._usual] and self._usual[0] in vars(self._owner) and sent[0].is_floating_point():
            self._only = self._usual[0]

    def _choose(self, guess: list[Path], read: set[str], changed: list[Path]) -> list[Path]:
        """Return the paths of the command, given what the first application read and changed."""
        if self._usual in changed and self._usual not in self._written:
            raise self.error(f"computes self.{self._usual[0]} in {self._apply}, from targets that cannot be delayed.")
        self._applies_usual = self._usual in guess and self._usual[0] in read
        paths = [path for path in guess if len(path) == 1]  # with these, it does not matter when they are read
        for path in self._written:
            if path == self._usual or not (path[0] in read or path in paths):
                continue
            if path in changed:
                self._doubt(
                    f"writes {spelled(self._owner, path)} in both {self._process} and {self._apply}, so it belongs to "
                    f"neither the policy nor the robot, and is not delayed. In {self._apply}, work on a copy with "
                    "another name."
                )
            elif self._batches([path]):
                paths += [path] * (path not in paths)
            elif self._may_be_command(path):
                self._doubt(
                    f"passes {spelled(self._owner, path)} from {self._process} to {self._apply} with no delay. "
                    "Make it a torch tensor with a row for each environment."
                )
        if not read & {path[0] for path in paths if path in self._written or path == self._usual}:
            raise self.error(
                f"has no command that can be delayed. In {self._process}, store the processed action in an attribute, "
                f"as a torch tensor with a row for each environment, and read that attribute in {self._apply}."
            )
        for name in self._setters:
            self._doubt(f"calls {name} in {self._process}, where it is not delayed. Call it in {self._apply}.")
        return paths

    def _with_arrived(self, paths: list[Path], method: Method) -> None:
        """Step the line with the tensors at these paths, and run a method with what has arrived in their place."""
        sent = [get(self._owner, path) for path in paths]
        for path, tensor in zip(paths, self._arrived(sent) if paths else ()):
            put(self._owner, path, tensor)
        try:
            method()
        finally:
            for path, tensor in zip(paths, sent):
                put(self._owner, path, tensor)

    def _arrived(self, sent: list[Any]) -> list[Any]:
        if len(sent) == 1 and sent[0].is_floating_point():
            return [self._line.step(sent[0])]
        import torch

        if self._message is None or self._line.due:
            self._message = torch.cat([tensor.reshape(len(tensor), -1) for tensor in sent], dim=1).float()
        parts = self._line.step(self._message).split([tensor[0].numel() for tensor in sent], dim=1)
        return [
            (part if tensor.is_floating_point() else part.round()).reshape(tensor.shape).to(tensor.dtype).contiguous()
            for tensor, part in zip(sent, parts)
        ]

    def _written_by(self, method: Method) -> list[Path]:
        return written_by(method, partial(arrays, self._owner, self._simulator), self._env.num_envs)

    def _batches(self, paths: list[Path]) -> list[Path]:
        return [path for path in paths if self.is_batch(get(self._owner, path))]

    def _may_be_command(self, path: Path) -> bool:
        """Return whether a path leads to an array, other than a single number such as a counter."""
        value = get(self._owner, path)
        return self.is_batch(value) or max(getattr(value, "shape", ()), default=1) > 1

    def _doubt(self, text: str) -> None:
        if not self._applies_usual:
            raise self.error(text)
        warn(str(self.error(text)))
