"""The derivative of the metric, by the envelope theorem (Danskin, 1966).

Each pair has a worst action, an optimal coupling π of its two rows p and q, and the potentials f
and g that prove it optimal. To first order none of these moves, so a change of the model gives

    δd(s, t) = δ|r − r′| + δγ Σ π d + γ (f · δp − g · δq) + γ Σ π δd,

which is one linear system. Where actions or potentials tie, this is the derivative of one of them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Scalar

from hodojax._numerics import transport
from hodojax._numerics.loops import solve_by_series
from hodojax._numerics.rows import product
from hodojax._runtime.failure import nan_unless
from hodojax._runtime.memory import block_size
from hodojax.bisimulation.equation import hausdorff, number_pairs
from hodojax.model.rows import Table

T = TypeVar("T")
Square = Float[Array, "states states"]
Rows = Float[Array, "states actions width"]


class _Linearised(NamedTuple):
    """The parts of the equation at its solution. Each is linear."""

    paid: Callable[[Float[Array, "states actions"]], Square]  # Of the rewards.
    shifted: Callable[[Rows], Square]  # Of the rows.
    carried: Callable[[Square], Square]  # Of the distances.


class _Optimum(NamedTuple):
    actions: Int[Array, "*pairs 2"]
    flows: Float[Array, "*pairs arcs"]
    ends: Int[Array, "*pairs 2 arcs"]  # The two states that each flow joins.
    potential: Float[Array, "*pairs 2 width"]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_function_of(kind: str, mdp: Table, gamma: Scalar, distance: Square) -> Square:
    """`distance`, which is that kind of metric of `mdp`, with its derivative."""
    return distance


@as_function_of.defjvp
def _(kind: str, primals: tuple, tangents: tuple) -> tuple[Square, Square]:
    mdp, gamma, distance = _first_order(primals)
    # A failure reaches the derivative at both ends, so that forward and reverse mode both see it.
    solved, known = ~jnp.isnan(distance).any(), jnp.nan_to_num(distance)
    given = tangents[0].rewards, tangents[0].probabilities, tangents[1]
    new_rewards, new_rows, new_gamma = nan_unless(solved, given)
    rows, new_rows = jax.jvp(
        lambda p: p / p.sum(-1, keepdims=True), (mdp.probabilities,), (new_rows,)
    )
    if kind == "mico":
        paid, shifted, carried = _independent(mdp, rows, known)
    else:
        paid, shifted, carried = _optimal(mdp, rows, gamma, known, kind == "lax")
    push = paid(new_rewards) + new_gamma * carried(known) + gamma * shifted(new_rows)
    change = solve_by_series(lambda x: x - gamma * carried(x), push)
    return distance, nan_unless(solved, change)


def _independent(chain: Table, rows: Rows, distance: Square) -> _Linearised:
    def mean(rows: Rows, x: Square) -> Square:
        """Over the successors of the first state, which then becomes the second."""
        return product(rows, chain.targets, x)[:, 0].T

    def shifted(new: Rows) -> Square:
        half = mean(new, mean(rows, distance))
        return half + half.T

    sign = jnp.sign(chain.rewards - chain.rewards.T)
    return _Linearised(lambda r: sign * (r - r.T), shifted, lambda x: mean(rows, mean(rows, x)))


def _optimal(
    mdp: Table, rows: Rows, gamma: Scalar, distance: Square, matches_any: bool
) -> _Linearised:
    num_states, num_actions, width = rows.shape
    table, masses = jnp.broadcast_to(mdp.targets, rows.shape), transport.quantise(rows)
    is_source, shape = jnp.arange(2 * width) < width, (num_actions,) * (1 + matches_any)
    matches = np.indices(shape).reshape(len(shape), -1)[[0, -1]].T

    def couple(states: Int[Array, "2"], actions: Int[Array, "2"]) -> tuple[Scalar, _Optimum]:
        targets, rewards = table[states, actions], mdp.rewards[states, actions]
        supply = jnp.where(is_source, 1, -1).astype(masses.dtype) * masses[states, actions].ravel()
        cost = distance[targets[0, :, None], targets[1]]
        found = transport.improve(transport.staircase(supply, is_source), supply, is_source, cost)
        ends = jnp.stack([targets.ravel()[:-1], targets.ravel()[found.tree]])
        gap = abs(rewards[0] - rewards[1]) + gamma * (found.flows * distance[*ends]).sum()
        return gap, _Optimum(actions, found.flows, ends, found.potential.reshape(2, width))

    def worst(states: Int[Array, "2"]) -> _Optimum:
        gaps, each = jax.vmap(partial(couple, states))(jnp.asarray(matches))
        matters = jax.grad(hausdorff)(gaps.reshape(shape)) if matches_any else gaps
        return jax.tree.map(lambda x: x[matters.argmax()], each)

    *pairs, number = number_pairs(num_states)
    states = jnp.stack(pairs, 1)
    block = block_size(16 * width**2 * len(matches), max(len(states), 1))
    actions, flows, ends, potential = lax.map(worst, states, batch_size=block)

    def square(values: Float[Array, " pairs"]) -> Square:
        return jnp.pad(values, (0, 1))[number]

    def difference(both: Float[Array, "pairs 2"]) -> Float[Array, " pairs"]:
        return both[:, 0] - both[:, 1]

    sign = jnp.sign(difference(mdp.rewards[states, actions]))
    return _Linearised(
        lambda rewards: square(sign * difference(rewards[states, actions])),
        lambda rows: square(difference((potential * rows[states, actions]).sum(2))),
        lambda x: square((flows * x[ends[:, 0], ends[:, 1]]).sum(1)),
    )


@jax.custom_jvp
def _first_order(tree: T) -> T:
    return tree


@_first_order.defjvp
def _(primals: object, tangents: object) -> NoReturn:
    raise NotImplementedError("The metric has first derivatives only.")
