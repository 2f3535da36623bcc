"""A DelayLine under `torch.compile`: operators that the compiler keeps whole and in order.

Traced as it is, a line's count of steps would be a constant of the graph, and each step would compile anew.
"""

from __future__ import annotations

from typing import Optional

import torch

from truelag.injectors.delay_line import LINES

TURN = torch.zeros(1)
"""Every operator claims to change this, so that none is merged, moved or dropped."""

# A CUDA graph would replay the kernels of one step for ever.
_TAGS = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


@torch.library.custom_op("truelag::step", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def step(turn: torch.Tensor, line: int, value: torch.Tensor, advance: bool) -> torch.Tensor:
    output: torch.Tensor = LINES[line].step(value, advance=advance)
    return output


@torch.library.custom_op("truelag::age", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def age(turn: torch.Tensor, line: int, num_envs: int, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(LINES[line].age, dtype=torch.get_default_dtype(), device=device)


@torch.library.custom_op("truelag::reset", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def reset(turn: torch.Tensor, line: int, env_ids: Optional[torch.Tensor]) -> None:  # noqa: UP045
    LINES[line].reset(env_ids)


step.register_fake(lambda turn, line, value, advance: value.new_empty(value.shape))
age.register_fake(lambda turn, line, num_envs, device: torch.empty(num_envs, device=device))
reset.register_fake(lambda turn, line, env_ids: None)
