"""Models whose states differ too much in width to be padded to the widest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hodojax._runtime import tuning
from hodojax._runtime.arrays import AnyArray, as_host_array, is_traced, to_device
from hodojax._runtime.checks import refuse
from hodojax._runtime.memory import require_memory
from hodojax.model import checks
from hodojax.model.choices import Choices, owners, read_sparse, sparse_rows
from hodojax.model.mdp import (
    MDP,
    NOTES,
    STACKED,
    TABLE,
    checked_notes,
    dynamics,
    is_valid,
    unchecked,
)
from hodojax.model.splitting import Split, best_shape, split, table_bytes

_LEAVES = "choices", "split", *NOTES


class RaggedMDP(MDP):
    """An `MDP` that keeps its sparse rows, and for the planners a narrow table of them.

    The padded `successors`, `probabilities`, `rewards` and `costs` are made whenever they are read.
    """

    choices: Choices
    split: Split

    successors = property(lambda self: self._padded("successors", self.width))
    probabilities = property(lambda self: self._padded("probabilities", self.width))
    rewards = property(lambda self: self._padded("rewards", 1))
    costs = property(lambda self: self._padded("costs", 1))

    @property
    def num_states(self) -> int:
        return self.choices.num_states

    @property
    def num_actions(self) -> int:
        return self.choices.num_actions

    @property
    def width(self) -> int:
        return self.choices.width

    @property
    def dtype(self) -> np.dtype:
        return self.choices.probabilities.dtype

    def replace(self, **changes: Any) -> MDP:
        """A checked copy with some attributes changed. Actions that a state lacks stay missing."""
        notes = {name: getattr(self, name) for name in (*NOTES, "state_names")}
        if unknown := changes.keys() - notes.keys() - set(TABLE):
            raise TypeError(f"An MDP has no attribute {unknown.pop()!r} to replace.")
        given = notes | changes
        if changes.keys() & TABLE[:2]:
            return MDP(**{n: getattr(self, n) for n in TABLE if n not in changes}, **given)
        choices = compact(self).choices  # type: ignore[attr-defined]
        payoffs = {"rewards": choices.rewards, "costs": choices.costs}
        for name in payoffs.keys() & changes.keys():
            values = int(name == "costs") if changes[name] is None else changes[name]
            shape = self.num_states, self.num_actions
            payoffs[name] = checks.per_action(as_host_array(values, name), name, shape)
            payoffs[name] = _picked(choices, payoffs[name])
        paid = _checked_payoffs(choices, self.dtype, **payoffs)
        return _assembled(dataclasses.replace(choices, **paid), self.split, given)

    def _cast(self, dtype: np.dtype) -> MDP:
        choices = compact(self).choices  # type: ignore[attr-defined]
        paid = _checked_payoffs(choices, dtype, choices.rewards, choices.costs)
        weights = checks.keep_support(np.asarray(choices.probabilities), dtype)
        rows = sparse_rows(choices.successors, weights, choices.first_choice, choices.first_entry)
        return from_choices(read_sparse(*rows, **paid), vars(self))

    def _expect(self, values: jax.Array) -> jax.Array:
        self._require(values.size / self.num_states)
        return _expect(self.choices, values)

    def _padded(self, name: str, width: int) -> jax.Array:
        self._require(width)
        with jax.ensure_compile_time_eval():
            return _table(self.choices, name)

    def _require(self, each: float) -> None:
        """Room for `each` numbers for every state and action, and for some work on them."""
        if self.choices.costs.ndim != 1:
            raise ValueError(STACKED)
        require_memory(
            32.0 * self.num_states * self.num_actions * each,
            f"Padding {self.num_states:,} states to the widest, with {self.num_actions:,} actions "
            f"and {self.width:,} successors,",
            "hitting_costs, reach_probabilities and value_iteration need no padding.",
        )

    def __repr__(self) -> str:
        if not np.ndim(getattr(self.choices, "costs", 0)):
            return "MDP(...)"
        return f"MDP({self.num_states} states, {self.num_actions} actions, ragged, {self.dtype})"


def from_choices(choices: Choices, notes: Mapping[str, Any]) -> MDP:
    """A padded model where that is cheap, and otherwise a ragged one."""
    actions, width, size = best_shape(choices)
    padded = table_bytes(choices.num_states, choices.num_actions, choices.width)
    if padded <= max(tuning.ALWAYS_PADDED_BYTES, tuning.MOST_PADDING * size):
        require_memory(2 * padded, "The model's table", "Use a smaller model.")
        known = {name: notes.get(name) for name in (*NOTES, "state_names")}
        return MDP(*map(choices.table, TABLE), **known)  # type: ignore[arg-type]
    parts = choices, split(choices, actions, width)
    choices, table = jax.tree.map(lambda x: to_device(x, x.dtype), parts)
    return _assembled(choices, table, notes)


def compact(mdp: MDP) -> MDP:
    """Like `dynamics`, but a ragged model stays ragged."""
    if not isinstance(mdp, RaggedMDP):
        return dynamics(mdp)
    if mdp.choices.costs.ndim != 1:
        raise ValueError(STACKED)
    return _unflatten(None, (mdp.choices, mdp.split, None, None, {}))


def is_valid_model(mdp: MDP, adds_costs: bool = True) -> jax.Array:
    """`is_valid`, without padding. A ragged model's rows were concrete, and so were checked."""
    if not isinstance(mdp, RaggedMDP):
        return is_valid(mdp, adds_costs)
    rows = mdp.choices
    return checks.is_cost(rows.costs, adds_costs).all() & jnp.isfinite(rows.rewards).all()


def refuse_negative_costs(mdp: MDP) -> None:
    """Raise for a model that is known to have no hitting costs, without padding it."""
    if isinstance(mdp, RaggedMDP):
        checks.refuse_negative_costs(mdp.choices.costs, partial(_place, mdp.choices))
    else:
        checks.refuse_negative_costs(mdp.costs)


def per_choice(mdp: MDP) -> tuple[AnyArray, AnyArray, jax.Array, jax.Array]:
    """The state, action, reward and cost of each choice, in arrays that broadcast together."""
    if isinstance(mdp, RaggedMDP):
        return *mdp.choices.pairs(), mdp.choices.rewards, mdp.choices.costs
    states, actions = jnp.indices(mdp.costs.shape, sparse=True)
    return states, actions, mdp.rewards, mdp.costs


def restricted(
    mdp: MDP, keeps: Callable[[jax.Array, jax.Array], jax.Array], valid: AnyArray = True
) -> MDP:
    """The model with only the actions for which `keeps(state, action)`. If invalid, it stays so."""
    states, actions, _, costs = per_choice(mdp)
    costs = jnp.where(keeps(states, actions) | ~checks.is_cost(costs, False), costs, jnp.inf)
    costs = jnp.where(valid, costs, jnp.nan)
    if not isinstance(mdp, RaggedMDP):
        return unchecked(mdp.successors, mdp.probabilities, mdp.rewards, costs)
    return _assembled(dataclasses.replace(mdp.choices, costs=costs), mdp.split, {})


def refuse_dead_ends(mdp: MDP, message: str) -> None:
    """Raise `message` for a {place} that is known to have no available action."""
    if isinstance(mdp, RaggedMDP):
        costs, first = mdp.choices.costs, mdp.choices.first_choice
    else:
        costs, first = mdp.costs, np.arange(mdp.num_states + 1) * mdp.num_actions
    if not is_traced(costs, first):
        least = np.minimum.reduceat(np.asarray(costs).ravel(), np.asarray(first)[:-1])
        refuse(least == np.inf, least, message)


def _assembled(choices: Choices, table: Split, notes: Mapping[str, Any]) -> RaggedMDP:
    mdp = _unflatten(None, (choices, table, None, None, {}))
    vars(mdp).update(checked_notes(notes, mdp.num_states, mdp.dtype))
    return mdp


def _picked(choices: Choices, values: Any) -> Any:
    with jax.ensure_compile_time_eval():
        states, actions = (as_host_array(x, "choices") for x in choices.pairs())
    return (jnp.asarray(values) if is_traced(states) else values)[states, actions]


def _place(choices: Choices, choice: int, *_: int) -> str:
    if is_traced(first := as_host_array(choices.first_choice, "choices")):
        return f"choice {choice}"
    state = np.searchsorted(first, choice, "right") - 1
    return f"state {state}, action {choice - first[state]}"


def _checked_payoffs(choices: Choices, dtype: np.dtype, rewards: Any, costs: Any) -> dict[str, Any]:
    given = as_host_array(rewards, "rewards"), as_host_array(costs, "costs")
    rewards, costs = checks.payoffs(
        *given, (len(choices.costs), 1), dtype, partial(_place, choices)
    )
    return {"rewards": to_device(rewards[:, 0], dtype), "costs": to_device(costs[:, 0], dtype)}


_table = jax.jit(Choices.table, static_argnums=1)


@jax.jit
def _expect(choices: Choices, values: jax.Array) -> jax.Array:
    weights, count = choices.probabilities, len(choices.costs)
    rows = owners(choices.first_entry, len(weights))
    total = partial(jax.ops.segment_sum, segment_ids=rows, num_segments=count)
    ahead = values[..., choices.successors]
    finite = jnp.isfinite(ahead)  # Separately, so that no derivative meets 0 × inf.
    terms = weights / total(weights)[rows] * jnp.where(finite, ahead, 0)
    means = total((terms + jnp.where(finite, 0, ahead)).T).T
    return choices.padded(means, values[..., None])


def _flatten(mdp: RaggedMDP) -> tuple[list[tuple], tuple[str, ...] | None]:
    return [(jax.tree_util.GetAttrKey(n), getattr(mdp, n)) for n in _LEAVES], mdp.state_names


def _unflatten(state_names: tuple[str, ...] | None, parts: Iterable[object]) -> RaggedMDP:
    mdp = object.__new__(RaggedMDP)
    vars(mdp).update(zip(_LEAVES, parts, strict=True), state_names=state_names)
    return mdp


jax.tree_util.register_pytree_with_keys(RaggedMDP, _flatten, _unflatten)
