"""What is minimised: a transform before the one solver, a measure of its error, and one after.

`_kernels/objective.h` is the twin of all but `posed`, which both solvers share.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hodojax._numerics.bounds import Accuracy, power_of_two
from hodojax._runtime.arrays import epsilon
from hodojax._runtime.failure import nan_unless
from hodojax.model.checks import is_cost, least_probability
from hodojax.model.goals import Goals
from hodojax.model.rows import Rows
from hodojax.planning import graph
from hodojax.planning.equation import (
    Equation,
    Estimate,
    PerState,
    Problem,
    StateMask,
    huge_cost,
    was_raised,
)


class Start(NamedTuple):
    """What is known before the first sweep."""

    equation: Equation  # Without the actions that are ruled out.
    values: PerState
    goal: StateMask
    decided: StateMask  # The states that surely arrive for free.
    active: StateMask  # Those whose values are unknown.
    stays: Bool[Array, "states actions goals"]  # The actions that keep a decided state so.


class Cost:
    """The expected cost, with a relative bound. The others say how they differ from this one."""

    code, adds_costs, has_goals = 0, True, True

    def posed(self, problem: Problem) -> Problem:
        """With what is minimised as its costs, and NaN for them if the model is invalid."""
        rows = problem.rows
        valid = is_cost(rows.costs, self.adds_costs) & jnp.isfinite(rows.rewards)
        costs = jnp.where(rows.costs == jnp.inf, jnp.inf, self.paid(rows))
        return problem._replace(rows=rows.having(costs=nan_unless(valid, costs)))

    def paid(self, rows: Rows) -> Array:
        return rows.costs

    def is_valid(self, problem: Problem, goals: Goals) -> Bool[Array, ""]:
        exist = goals.ndim == 2 or jnp.all((goals >= 0) & (goals < problem.rows.num_states))
        return problem.rows.is_valid() & exist

    def scales(self, costs: Array) -> tuple[Array, Array]:
        """The solver's unit, which is a power of two, and its exact reciprocal."""
        return power_of_two(costs.min(where=costs > 0, initial=jnp.inf))

    def start(self, problem: Problem, equation: Equation, goal: StateMask) -> Start:
        if problem.chance is not None:
            equation = graph.conditioned(equation, problem.chance.T, problem.chance_bound)
            goal |= problem.chance.T == 0
        usable = equation.cost < jnp.inf
        stays, safe = graph.sure(equation, True, goal, usable & (equation.price == 0), usable)
        equation, decided = equation._replace(allowed=safe), goal | stays.any(1)
        active = safe.any(1) & ~decided
        # For a matrix, a backup is a fast product and this search is not.
        guess = 0 if problem.rows.is_matrix else graph.luckiest(equation, decided)
        values = jnp.where(active, guess, 0).astype(equation.price.dtype)
        return Start(equation, values, goal, decided, active, stays)

    def unit(self, equation: Equation) -> Array | None:
        """What a residual is measured against, if residuals can prove a bound."""
        return equation.cost

    def proven(self, theta: Array) -> Array:
        """The bound where residuals are at most `theta` units."""
        return jnp.where(theta < 1, theta, jnp.inf)

    def settled(self, equation: Equation, values: PerState, change: PerState, tol: Array) -> Array:
        # The least cost is at least 1, so a change of tol proves about a relative error of tol.
        change -= epsilon(values.dtype) / 2 * abs(values)
        return ~jnp.any(change[:, None] > tol / 2 * equation.share)

    def aim(self, accuracy: Accuracy, values: PerState, scales: tuple[Array, Array]) -> Array:
        return accuracy.aim(len(values))

    def read(self, problem: Problem, *enclosed: PerState) -> tuple[PerState, PerState]:
        """The answers and their bounds, for a solution of values + rest ± error."""
        values, _, error = enclosed
        return values, _relative(values, error, 1)

    def finish(self, problem: Problem, start: Start, found: Estimate, scale: Array) -> Estimate:
        """In the caller's units. No bound holds for an answer that the dtype cannot hold."""
        # A clamped cost is only known to be huge, and a probability that was raised to be tiny.
        # That is harmless unless some answer is extreme too.
        dtype, values = scale.dtype, found.values * scale
        suspect = was_raised(problem.rows.probabilities) | was_raised(problem.discounts().gamma)
        suspect |= problem.suspect | jnp.any(start.equation.price == huge_cost(dtype))
        held = (values >= np.finfo(dtype).tiny) & (values < jnp.inf)
        held &= ~(suspect & self.is_extreme(problem, found.values))
        values = jnp.where(start.active, values, self.known(start.decided)).astype(dtype)
        bound = jnp.where(jnp.all(held | ~start.active, 0), found.bound, jnp.inf)
        return Estimate(values, found.policy, bound)

    def is_extreme(self, problem: Problem, answers: PerState) -> StateMask:
        weight = 1 if problem.chance is None else problem.chance.T
        return answers > 1e-6 * huge_cost(answers.dtype) * weight

    def known(self, decided: StateMask) -> Array:
        return jnp.where(decided, 0, jnp.inf)


class Value(Cost):
    """Minus the discounted reward, with an absolute bound. There is no goal."""

    code, adds_costs, has_goals = 1, False, False

    def paid(self, rows: Rows) -> Array:
        return -rows.rewards

    def is_valid(self, problem: Problem, goals: Goals) -> Bool[Array, ""]:
        goes_on = (problem.rows.costs < jnp.inf).any(1).all()
        return problem.rows.is_valid(False) & goes_on & (problem.discount.complement > 0)

    def scales(self, costs: Array) -> tuple[Array, Array]:
        return power_of_two(abs(costs).max(where=costs < jnp.inf, initial=0))

    def start(self, problem: Problem, equation: Equation, goal: StateMask) -> Start:
        zero = jnp.zeros(goal.shape, equation.price.dtype)
        return Start(equation, zero, goal, goal, ~goal, goal[:, None])

    def unit(self, equation: Equation) -> Array | None:
        return equation.exit

    def proven(self, theta: Array) -> Array:
        return theta

    def settled(self, equation: Equation, values: PerState, change: PerState, tol: Array) -> Array:
        return ~jnp.any(change > epsilon(values.dtype) / 2 * abs(values).max())

    def aim(self, accuracy: Accuracy, values: PerState, scales: tuple[Array, Array]) -> Array:
        return accuracy.aim(len(values), abs(values).max() * scales[0]) * scales[1]

    def read(self, problem: Problem, *enclosed: PerState) -> tuple[PerState, PerState]:
        values, _, error = enclosed
        return values, error + epsilon(values.dtype) * abs(values)

    def finish(self, problem: Problem, start: Start, found: Estimate, scale: Array) -> Estimate:
        values = found.values * scale
        bound = jnp.where(jnp.isfinite(values).all(0), found.bound * scale, jnp.inf)
        return Estimate(values, found.policy, bound)


class Chance(Cost):
    """Minus the chance of arriving: nothing costs, and a goal is worth −1."""

    code, adds_costs = 2, False

    def paid(self, rows: Rows) -> Array:
        return jnp.zeros_like(rows.costs)

    def start(self, problem: Problem, equation: Equation, goal: StateMask) -> Start:
        (stays,) = graph.sure(equation, False, goal, (equation.price == 0) & (equation.exit == 0))
        decided = goal | stays.any(1)
        alive = graph.luckiest(equation._replace(exit=0 * equation.exit), decided) < jnp.inf
        values = -decided.astype(equation.price.dtype)
        return Start(equation, values, goal, decided, alive & ~decided, stays)

    def unit(self, equation: Equation) -> Array | None:
        return None

    def settled(self, equation: Equation, values: PerState, change: PerState, tol: Array) -> Array:
        return super().settled(equation, values, change, 0 * tol)

    def read(self, problem: Problem, *enclosed: PerState) -> tuple[PerState, PerState]:
        values, _, error = enclosed  # Only a state that is sure to arrive gets exactly 1.
        chance = jnp.minimum(-values, 1 - epsilon(values.dtype) / 2)
        return chance, _relative(chance, error, 1)

    def is_extreme(self, problem: Problem, answers: PerState) -> StateMask:
        return answers < _least_chance(answers.dtype)

    def known(self, decided: StateMask) -> Array:
        return decided


class Successor(Chance):
    """The logarithm of that chance to the base γ, where an action survives with γ to its cost."""

    code, adds_costs = 3, True
    known = Cost.known

    def posed(self, problem: Problem) -> Problem:
        gamma, complement = problem.discount
        discount = nan_unless((gamma > 0) & (complement > 0), problem.discount)
        durations = jnp.where(problem.rows.costs < jnp.inf, problem.rows.costs, 0)
        return super().posed(problem)._replace(discount=discount, durations=durations)

    def read(self, problem: Problem, *enclosed: PerState) -> tuple[PerState, PerState]:
        (values, rest, error), decay = enclosed, problem.discount.decay
        cost = -(jnp.log(-values) + rest / values) / decay  # The rest counts if the log is near 0.
        return cost, _relative(cost, error / ((-values - error) * decay), 16)

    def is_extreme(self, problem: Problem, answers: PerState) -> StateMask:
        return answers * problem.discount.decay > -np.log(_least_chance(answers.dtype))


Objective = Cost
COST, VALUE, CHANCE, SUCCESSOR = Cost(), Value(), Chance(), Successor()


def _relative(values: PerState, error: PerState, roundings: int) -> Float[Array, "states goals"]:
    error += roundings * epsilon(values.dtype) * abs(values)
    return jnp.where((error >= 0) & (values > error), error / (values - error), jnp.inf)


def _least_chance(dtype: np.dtype) -> float:
    return least_probability(dtype) / epsilon(dtype)
