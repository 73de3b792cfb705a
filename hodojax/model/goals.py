"""Goals, as every goal-conditioned method takes them."""

import numpy as np
from jaxtyping import Array, Bool, Int

from hodojax._runtime.arrays import Numbers, as_host_array, to_device
from hodojax._runtime.checks import check_indices
from hodojax._runtime.memory import require_memory
from hodojax.model.rows import Rows

Goals = Int[Array, "goals"] | Bool[Array, "goals states"]
"""State numbers, or a mask of goal sets. No run reaches an empty set."""


def checked_goals(rows: Rows, given: Numbers | None) -> Goals:
    """Goals as state numbers [G] or a mask [G, S], once it is clear that the result will fit."""
    num_states = rows.num_states
    goals = np.arange(num_states) if given is None else as_host_array(given, "goals")
    is_mask = goals.dtype == bool
    if not goals.size or (goals.shape[1:] != (num_states,) if is_mask else goals.ndim != 1):
        raise ValueError(
            f"goals must be state numbers [G] or a boolean mask [G, {num_states}], with at least "
            f"one goal; got {goals.dtype} of shape {goals.shape}."
        )
    require_memory(
        len(goals) * num_states * (rows.dtype.itemsize + 4),
        f"Costs and policies for {len(goals):,} goals on {num_states:,} states",
        "Ask for fewer goals at a time.",
    )
    if not is_mask:
        check_indices(goals, "goal", 0, num_states - 1, ("position",))
    return to_device(goals, bool if is_mask else np.int32)
