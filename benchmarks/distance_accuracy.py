"""`train_distance` beside QRL, against exact costs.

python -m benchmarks.distance_accuracy [CASE...] [--seeds N]

The case `maze` is the cells of OGBench's teleport maze, each seen as a fresh point of it. Any other
names a control task and its distractors, such as `pendulum/persistent`.
"""

import argparse
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import hodojax as hj
from benchmarks import control, harness
from benchmarks.teleport_data import NAME

GAMMA, SAMPLES = 0.99, 200_000
_JITTER, _QRL_STEPS, _BATCH, _SLACK = 1.4, 8_000, 256, 0.25
_FIRST_SEED = 10  # For the maze, whose lower seeds were used in tuning.
_CELLS, _GOALS, _STATES, _SHARE = 180, 64, 512, 1 / 64


def qrl(data: hj.Transitions, seed: int) -> object:
    """Wang et al. (2023): push all pairs apart, while no recorded step is longer than 1.

    Its head mixes the maximum and the mean of eight maxima of relu(f(g) − f(s)).
    """
    rngs, centre, spread = nnx.Rngs(seed), data.observations.mean(0), data.observations.std(0)
    shapes = (len(centre), 128), (128, 128), (128, 64)
    layers = [nnx.Linear(*shape, rngs=rngs) for shape in shapes]
    graph, weights = nnx.split(nnx.Sequential(layers[0], nnx.gelu, layers[1], nnx.gelu, layers[2]))
    now, then = jnp.asarray(data.observations), jnp.asarray(data.next_observations)

    def encode(weights: nnx.State, points: jax.Array) -> jax.Array:
        return nnx.merge(graph, weights)((points - centre) / spread)

    def head(goals: jax.Array, states: jax.Array) -> jax.Array:
        gaps = jax.nn.relu(goals - states)
        gaps = gaps.reshape(*gaps.shape[:-1], 8, -1).max(-1)
        return (gaps.max(-1) + gaps.mean(-1)) / 2

    def loss(both: tuple, rows: jax.Array) -> jax.Array:
        (weights, log_price), fixed = both, jax.lax.stop_gradient
        here, there = encode(weights, now[rows]), encode(weights, then[rows])
        excess = jnp.mean(jax.nn.relu(head(there, here) - 1) ** 2) - _SLACK**2
        push = 5 * jax.nn.softplus(4 - head(jnp.roll(here, 1, 0), here) / 5).mean()
        return push + fixed(jnp.exp(log_price)) * excess - log_price * fixed(excess)

    optimiser = optax.adam(optax.cosine_decay_schedule(3e-3, _QRL_STEPS))

    def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
        gradient = jax.grad(loss)(state[0], jax.random.randint(key, (_BATCH,), 0, len(now)))
        change, moments = optimiser.update(gradient, state[1])
        return (optax.apply_updates(state[0], change), moments), None

    start, keys = (weights, jnp.float32(0)), jax.random.split(jax.random.key(seed), _QRL_STEPS)
    weights = jax.lax.scan(step, (start, optimiser.init(start)), keys)[0][0][0]
    return lambda goals, states: head(encode(weights, goals)[:, None], encode(weights, states))


def maze(seeds: int) -> None:
    with warnings.catch_warnings(action="ignore"):
        mdp = hj.from_gymnasium(NAME)
    exact = np.asarray(hj.hitting_costs(mdp, gamma=GAMMA).cost)
    reachable = np.isfinite(hj.hitting_costs(mdp).cost)
    luckiest = np.asarray(hj.hitting_costs(mdp, kind="luckiest").cost)
    found, spent = {}, 0.0
    for seed in range(_FIRST_SEED, _FIRST_SEED + seeds):
        rng = np.random.default_rng(seed)

        def observe(states: np.ndarray, rng: np.random.Generator = rng) -> np.ndarray:
            noise = rng.uniform(-_JITTER, _JITTER, (len(states), 2))
            return np.float32(np.asarray(mdp.positions)[states] + noise)

        data = hj.Transitions.from_mdp(mdp, jax.random.key(seed), num_steps=SAMPLES).map(observe)
        start = time.perf_counter()
        learned = hj.train_distance(data, jax.random.key(seed), gamma=GAMMA)
        spent += time.perf_counter() - start
        views = [observe(np.arange(mdp.num_states)) for _ in range(2)]
        guesses = {
            "train_distance": learned.cost(*views),
            "QRL": qrl(data, seed)(*views),
            "the luckiest path, solved exactly": np.nan_to_num(luckiest, posinf=0),
            "best constant": hj.score(exact**0, np.where(reachable, exact, np.inf)).scale
            + 0 * exact,
        }
        for name, guess in guesses.items():
            with warnings.catch_warnings(action="ignore"):
                found.setdefault(name, []).append(
                    hj.score(guess, np.where(reachable, exact, np.inf))
                )
    harness.heading(f"The pairs that can be reached; train_distance takes {spent / seeds:.0f} s")
    for name, scores in found.items():
        errors, ranks, rescaled = np.transpose(
            [(s.relative_error, s.spearman, s.rescaled_error) for s in scores]
        )
        note = (
            f"worst {errors.max():.1%}; rescaled {rescaled.mean():.1%}; Spearman {ranks.mean():.3f}"
        )
        harness.show(name, f"{errors.mean():.1%}", f"{note}, worst {ranks.min():.3f}")


def region_costs(task: control.Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some states, the exact costs to regions around the first few, and those through the head.

    A region is the share of a fine grid whose features are nearest. The head's figure is what a
    quasimetric made of exact costs gives, so learning cannot be expected to beat it.
    """
    centres, mdp = control.grid_model(task, _CELLS)
    rows = np.random.default_rng(0).choice(len(centres), _STATES, replace=False)
    features = np.asarray(jax.vmap(task.features)(centres))
    gaps = cdist(features[rows[: round(4 / _SHARE)]], features)
    goals = np.pad(gaps <= np.quantile(gaps, _SHARE, 1, keepdims=True), [(0, 0), (0, 1)])
    cost = np.asarray(hj.hitting_costs(mdp, goals, gamma=GAMMA, tol=1e-3).cost)[:, rows]
    cost = cost.clip(0, 1 / (1 - GAMMA))
    return centres[rows], cost[:_GOALS], (cost[:, None] - cost[:, :_GOALS, None]).max(0).clip(0)


def figures(guess: np.ndarray, exact: np.ndarray) -> tuple[float, float, float]:
    """The mean error over the mean cost, the same after the best rescaling, and Spearman's ρ."""
    guess, exact = np.asarray(guess)[exact > 0] + 1e-9, exact[exact > 0]
    factor = np.quantile(exact / guess, 0.5, weights=guess, method="inverted_cdf")
    errors = (abs(x * guess - exact).mean() / exact.mean() for x in (1, factor))
    return *errors, spearmanr(guess, exact)[0] if np.ptp(guess) else np.nan


def continuous(case: str, seeds: int) -> None:
    name, noise = case.split("/")
    task, distractors = control.TASKS[name], control.DISTRACTORS[noise]
    states, exact, through_head = region_costs(task)
    features, found, said = np.asarray(jax.vmap(task.features)(states)), {}, set()
    for seed in range(seeds):
        keys = jax.random.split(jax.random.key(seed), 4)
        data = control.transitions(task, distractors, keys[0], SAMPLES)
        goals, seen = (control.observe(task, distractors, key, states) for key in keys[1:3])
        learned = hj.train_distance(data, keys[3], gamma=GAMMA)
        said.add((learned.states, learned.num_prototypes))
        guesses = {
            "train_distance": learned.cost(goals[:_GOALS], seen),
            "QRL": qrl(data, seed)(goals[:_GOALS], seen),
            "the gap between true features": cdist(features[:_GOALS], features),
            "best constant": np.full_like(exact, np.median(exact[exact > 0])),
            "exact costs through the head": through_head,
        }
        for label, guess in guesses.items():
            found.setdefault(label, []).append(figures(guess, exact))
    harness.heading(f"{case}: the mean cost is {exact.mean():.1f}; train_distance found {said}")
    for label, rows in found.items():
        (error, rescaled, ranks), worst = np.mean(rows, 0), np.max(rows, 0)[0]
        note = f"worst {worst:.1%}; rescaled {rescaled:.1%}; Spearman {ranks:.3f}"
        harness.show(label, f"{error:.1%}", note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.distance_accuracy", description=__doc__)
    cases = ["maze", "pendulum/clean", "pendulum/persistent", "boat/persistent"]
    parser.add_argument("cases", nargs="*", default=cases)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for each in options.cases:
        maze(options.seeds) if each == "maze" else continuous(each, options.seeds)
