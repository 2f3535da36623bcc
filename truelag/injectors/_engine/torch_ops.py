"""Define the custom operators through which `torch.compile` calls a DelayLine. It keeps them opaque and in order.

If the line itself were traced, its step count would be a constant of the graph, and every step would recompile.
"""

from __future__ import annotations

from typing import Optional

import torch

from truelag.injectors._engine.handles import LINES

ORDER_TOKEN = torch.zeros(1)
"""A tensor that every operator declares as mutated, so that no call is merged, reordered or dropped."""

# A CUDA graph would replay the kernels of one step for ever.
_TAGS = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


@torch.library.custom_op("truelag::step", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def step(turn: torch.Tensor, line: int, value: torch.Tensor, advance: bool) -> torch.Tensor:
    """Step the line that has this handle. In each operator, `turn` is `ORDER_TOKEN`."""
    output: torch.Tensor = LINES[line].step(value, advance=advance)
    return output


@torch.library.custom_op("truelag::age", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def age(turn: torch.Tensor, line: int, num_envs: int, device: torch.device) -> torch.Tensor:
    """Return the ages, in seconds, of the line that has this handle, shape (num_envs,)."""
    return torch.as_tensor(LINES[line].age, dtype=torch.get_default_dtype(), device=device)


@torch.library.custom_op("truelag::reset", mutates_args=("turn",), **_TAGS)  # type: ignore[call-overload,untyped-decorator]
def reset(turn: torch.Tensor, line: int, env_ids: Optional[torch.Tensor]) -> None:  # noqa: UP045
    """Reset environments of the line that has this handle."""
    LINES[line].reset(env_ids)


step.register_fake(lambda turn, line, value, advance: value.new_empty(value.shape))
age.register_fake(lambda turn, line, num_envs, device: torch.empty(num_envs, device=device))
reset.register_fake(lambda turn, line, env_ids: None)
