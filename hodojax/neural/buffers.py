"""What recorded transitions show about their process, and which of them to train on."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from scipy.spatial.distance import cdist

from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, as_host_array, fixed_sample, is_traced, namespace
from hodojax._runtime.storage import digest
from hodojax.experience.transitions import Transitions, check_numbered_actions

_AXES = ("transition",)
_HELD_OUT, _MANY = 256, 4096
_PROBES, _MOST_NUMBERS = 64, 2**23
_MOST_BETWEEN = 12
"""In a deterministic process, neighbours have outcomes with about this many others between them,
at most. That allows a step to stretch volumes twelvefold."""
_MOST_STRETCH = 1.4
"""Among many inputs no neighbour is near, and any map reorders them. There the squared gap between
neighbours must also grow by this factor more than that between any two observations."""


class Recording:
    """Checked transitions, on the host. On-policy, all count as having the same action."""

    def __init__(self, data: Transitions, on_policy: bool, num_actions: int | None = None) -> None:
        checks.check_instance(data, "transitions", Transitions)
        self.traced, self.on_policy = is_traced(data), checks.check_flag(on_policy, "on_policy")
        self.data = data = jax.tree.map(lambda x: x if is_traced(x) else np.asarray(x), data)
        self.actions = 0 * data.actions if on_policy else data.actions
        self.episodic = is_traced(data.terminals) or bool(data.terminals.any())
        check_finite(data)
        if num_actions is not None:
            checks.check_count(num_actions, "num_actions")
        elif is_traced(data.actions) and not on_policy:
            raise ValueError("The actions are traced, so pass num_actions.")
        self.num_actions = 1 if on_policy else int(num_actions or data.actions.max().item() + 1)
        check_actions(data, None if on_policy else self.num_actions)
        checks.check_scalar(self.num_actions, "The number of actions", 1, 1024)

    @cached_property
    def steps(self) -> list[list[int]]:
        """For each distinct observation and action, the first row of each distinct outcome."""
        data, found = self.data, dict[tuple[int, str], dict[object, int]]()
        columns = self.actions.tolist(), data.rewards.tolist(), data.terminals.tolist()
        for row, (action, reward, ends) in enumerate(zip(*columns, strict=True)):
            outcome = reward, ends or digest(data.next_observations[row])
            found.setdefault((action, digest(data.observations[row])), {}).setdefault(outcome, row)
        return [[*outcomes.values()] for outcomes in found.values()]

    def shows_chance(self) -> bool:
        """Whether one step has several outcomes or, if steps seldom recur, neighbours do."""
        if self.traced:
            return False
        if any(len(rows) > 1 for rows in self.steps):
            return True
        return len(self.steps) >= max(_MANY, 0.9 * len(self.data)) and self._neighbours_part()

    def training_rows(self, whole: bool) -> tuple[AnyArray, np.ndarray]:
        """The rows to train on, sorted by action, and those to check on.

        Unless all are wanted `whole`, repeats of a deterministic step count once. With few distinct
        transitions none can be spared, and the rows to check on are among the others.
        """
        if self.traced or whole:
            rows = jnp.argsort(self.data.actions) if self.traced else np.arange(len(self.data))
            return rows, np.arange(min(len(self.data), _HELD_OUT))
        rows = np.array([row for outcomes in self.steps for row in outcomes])
        mixed = len(rows) > len(self.steps)
        rows = np.random.default_rng(0).permutation(len(self.data) if mixed else rows)
        checked = rows[:_HELD_OUT]
        rows = rows[_HELD_OUT:] if len(self.steps) >= _MANY else rows
        return rows[np.argsort(self.actions[rows], kind="stable")], checked

    def _neighbours_part(self) -> bool:
        """Whether the nearest observation, under one action, typically has a distant outcome."""
        rows = np.array([outcomes[0] for outcomes in self.steps])
        rows = rows[self.actions[rows] == np.bincount(self.actions[rows]).argmax()]
        most = max(_MOST_NUMBERS // self.data.observations[0].size, _MANY)
        data = self.data[rows[fixed_sample(len(rows), most)]]
        now, then = (x.reshape(len(data), -1) for x in (data.observations, data.next_observations))
        then = then * ~data.terminals[:, None]
        size = np.sqrt(then.var(0).sum())
        paid = size * data.rewards / (np.ptp(data.rewards) or 1)
        then = np.column_stack([then, paid, size * data.terminals])
        probes = fixed_sample(len(data), _PROBES)
        before, after = (cdist(x[probes], x, "sqeuclidean") for x in (now, then))
        growth = after.mean() / (before.mean() or 1)
        before[np.arange(len(probes)), probes] = np.inf
        theirs = np.take_along_axis(after, before.argmin(1, keepdims=True), 1)
        passed = np.median(((after > 0) & (after < theirs)).sum(1))
        stretched = theirs.mean() > _MOST_STRETCH * growth * before.min(1).mean()
        return bool(passed > _MOST_BETWEEN and stretched)


def check_finite(data: Transitions) -> None:
    for name in ("observations", "next_observations"):
        seen, message = as_host_array(getattr(data, name), name), " at {place} is not finite."
        checks.refuse(~namespace(seen).isfinite(seen), seen, name + message, _AXES)


def check_actions(data: Transitions, count: int | None) -> None:
    """They must be numbers, and below `count` if there is one."""
    check_numbered_actions(data)
    if count:
        checks.check_indices(as_host_array(data.actions, "actions"), "action", 0, count - 1, _AXES)


def distinct_observations(data: Transitions, most: int) -> np.ndarray | None:
    """Every observation once, if they can be seen and there are at most `most`."""
    if is_traced(data):
        return None
    data = jax.tree.map(np.asarray, data)
    found: dict[bytes, np.ndarray] = {}
    for observations in (data.observations, data.next_observations[~data.terminals]):
        for observation in observations.astype(data.observations.dtype, copy=False):
            found.setdefault(observation.tobytes(), observation)
            if len(found) > most:
                return None
    return np.stack([*found.values()])


def fingerprint(tree: PyTree) -> str:
    """A digest of concrete arrays."""
    return digest(*(bytes.fromhex(digest(leaf)) for leaf in jax.tree.leaves(tree)))
