"""Learning any kind of distance by planning on a sample of each row (Kearns and Singh, 1999)."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

import hodojax as hj
from hodojax._runtime.progress import progress_bar
from hodojax.experience.simulation import growing_samples

_CURVE_POINTS = 12


def plan_on_counts(
    mdp: hj.MDP,
    solve: Callable[[hj.MDP], hj.HittingCosts],
    exact: Float[np.ndarray, "states states"],
    steps: int,
    seed: int,
    progress: bool | None,
) -> tuple[hj.HittingCosts, Int[np.ndarray, "marks"], list[float]]:
    """The last plan, and the transitions and the mean relative error at each plan on the way."""
    pairs = max(int(np.isfinite(mdp.costs).sum()), 1)
    if steps < pairs:
        raise ValueError(f"steps must be at least {pairs:,}, one for each state and action.")
    each = np.unique(np.geomspace(1, steps // pairs, _CURVE_POINTS).round().astype(int))
    errors = []
    with progress_bar("Learning", each[-1] * pairs, progress) as report:
        for done, sample in zip(each, growing_samples(mdp, each, seed), strict=True):
            planned = solve(sample)
            both = np.isfinite(planned.cost) & np.isfinite(exact) & (exact > 0)
            errors.append(abs(planned.cost[both] / exact[both] - 1).sum() / max(both.sum(), 1))
            report(done * pairs)
    return planned, each * pairs, errors
