"""Recording an agent's episodes, the exact distances along them, and how well ψ ranks those."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int, Real, UInt8
from scipy.spatial.distance import cdist

from hodojax._runtime import checks
from hodojax._runtime.arrays import AnyArray, Numbers, fixed_sample
from hodojax.atari.games import Game
from hodojax.experience.transitions import Transitions
from hodojax.neural.trained import TrainedPsi
from hodojax.scoring.measures import spearman

Agent = Callable[[AnyArray], Sequence[AnyArray]]
"""From observations [n, ...] to actions [n], features [n, F] and, if it has them, values [n]."""

_AT_ONCE = 16
_RANKED_STEPS = 1500


@dataclasses.dataclass(frozen=True, repr=False)
class Episode:
    """Steps of play, after a random opening.

    Attributes:
        features, actions, values: what the agent gave; values are NaN if it has none.
        points: scored at each step. `rewards` are their signs.
        ended: whether the game was over, and not cut short.
        screens: None unless they were asked for.
    """

    features: Real[np.ndarray, "steps *features"]
    actions: Int[np.ndarray, "steps"]
    values: Float[np.ndarray, "steps"]
    points: Float[np.ndarray, "steps"]
    ended: bool
    screens: UInt8[np.ndarray, "steps height width 3"] | None

    @property
    def rewards(self) -> np.ndarray:
        return np.sign(self.points)

    def __repr__(self) -> str:
        return f"Episode({len(self.points)} steps, score {self.points.sum():g})"


def record(
    agent: Agent | None,
    game: str,
    count: int,
    *,
    pixels: bool | None = None,
    seed: int = 0,
    max_steps: int = 3000,
    screens: bool = False,
) -> list[Episode]:
    """Play `count` episodes, each after 50 to 200 random steps that are not recorded or scored.

    It warns if two come out the same. No agent means a random player.

    Args:
        pixels: whether the agent sees frames [84, 84, 4] or RAM [128]; by default, `agent.pixels`.
    """
    if not (agent is None or callable(agent)):
        raise TypeError(f"agent must be a function of observations; got {type(agent).__name__}.")
    checks.check_count(count, "count")
    checks.check_count(max_steps, "max_steps")
    if not isinstance(seed, np.random.Generator | None):
        checks.check_count(seed, "seed", 0)
    screens, rng = checks.check_flag(screens, "screens"), np.random.default_rng(seed)
    pixels = getattr(agent, "pixels", False) if pixels is None else pixels
    pixels = checks.check_flag(pixels, "pixels")
    games = [Game(game, pixels, rng) for _ in range(min(count, _AT_ONCE))]

    def at_random(observations: np.ndarray) -> Sequence[np.ndarray]:
        return rng.integers(games[0].num_actions, size=len(observations)), observations[:, :0]

    act = _compiled(agent) if isinstance(agent, nnx.Module) else agent or at_random
    episodes: list[Episode] = []
    while len(episodes) < count:
        episodes += _play(act, games[: count - len(episodes)], len(games), max_steps, screens)
    distinct = len({e.features.tobytes() + e.actions.tobytes() for e in episodes})
    if distinct < count:
        warnings.warn(f"Only {distinct} of the {count} episodes differ.", stacklevel=2)
    return episodes


def transitions_of(episodes: Sequence[Episode]) -> Transitions:
    """The steps of all episodes, with the agent's features as observations."""
    _check_episodes(episodes)
    parts = []
    for e in episodes:
        last = np.arange(len(e.points)) == len(e.points) - 1
        fields = e.features, e.actions, e.rewards, np.roll(e.features, -1, 0), last
        parts.append([x[: len(x) - (not e.ended)] for x in fields])
    return Transitions(*map(np.concatenate, zip(*parts, strict=True)))


def episode_distances(
    episodes: Sequence[Episode], gamma: float, rows: Numbers, columns: Numbers | None = None
) -> Float[np.ndarray, "rows columns"]:
    """The exact on-policy distances Σ γᵏ |r(s + k) − r(t + k)| between steps of recorded episodes.

    `rows` and `columns` count through the steps of all the episodes in turn. A step is NaN if its
    episode was cut short while γᵏ was still above 1%.
    """
    _check_episodes(episodes)
    checks.check_scalar(gamma, "gamma", 0, 1, "[)")
    longest = max(len(e.points) for e in episodes)
    owner = np.repeat(np.arange(len(episodes)), [len(e.points) for e in episodes])
    time = np.concatenate([np.arange(len(e.points)) for e in episodes])
    rewards = np.array([np.pad(e.rewards, (0, 2 * longest - len(e.points))) for e in episodes])
    left = np.array([np.inf if e.ended else len(e.points) for e in episodes])[owner] - time

    def future(given: AnyArray, name: str) -> np.ndarray:
        try:
            steps = np.arange(len(time))[given]
        except IndexError as error:
            raise ValueError(f"{name} must be numbers of steps, below {len(time):,}.") from error
        checks.check_shape(steps, name, (None,))
        ahead = rewards[owner[steps, None], time[steps, None] + np.arange(longest)]
        return np.where(
            gamma ** left[steps, None] > 0.01, np.nan, ahead * gamma ** np.arange(longest)
        )

    columns = rows if columns is None else columns
    return cdist(future(rows, "rows"), future(columns, "columns"), "cityblock")


def rank_correlations(
    trained: TrainedPsi, episodes: Sequence[Episode], gamma: float
) -> dict[str, float]:
    """Spearman's correlation with the exact distance, over all pairs of 1,500 recorded steps.

    It is given for `psi`, the Euclidean distance between `features`, and the difference of the
    agent's `values`. It is NaN where either side is constant, as when nothing is ever scored.
    """
    checks.check_instance(trained, "trained", TrainedPsi)
    _check_episodes(episodes)
    steps = fixed_sample(sum(len(e.points) for e in episodes), _RANKED_STEPS)
    features = np.concatenate([e.features for e in episodes])[steps]
    values = np.concatenate([e.values for e in episodes])[steps]
    exact = episode_distances(episodes, gamma, steps)
    pairs = np.triu(np.isfinite(exact), 1)
    guesses = {
        "psi": np.asarray(trained.pairwise(features)),
        "features": cdist(*[features.reshape(len(steps), -1)] * 2),
        "values": abs(values[:, None] - values),
    }
    return {name: spearman(guess[pairs], exact[pairs]) for name, guess in guesses.items()}


def _check_episodes(episodes: Sequence[Episode]) -> None:
    if not (np.iterable(episodes) and {isinstance(e, Episode) for e in episodes} == {True}):
        raise TypeError("episodes must be a list of at least one Episode, as record returns.")


def _compiled(agent: nnx.Module) -> Agent:
    graph, weights = nnx.split(agent)
    act = jax.jit(lambda weights, observations: nnx.merge(graph, weights)(observations))
    return lambda observations: act(weights, observations)


def _play(
    act: Agent, games: list[Game], batch: int, max_steps: int, screens: bool
) -> list[Episode]:
    steps: list[list[tuple]] = [[] for _ in games]
    for game in games:
        game.begin()
    while len(max(steps, key=len)) < max_steps and not all(game.over for game in games):
        seen = np.stack([games[i % len(games)].observation for i in range(batch)])
        actions, features, values, *_ = *map(np.asarray, act(seen)), np.full(batch, np.nan)
        checks.check_shape(actions, "The agent's actions", (batch,))
        checks.check_indices(actions, "agent's action", 0, games[0].num_actions - 1, ("row",))
        for i, game in enumerate(games):
            if not game.over:
                screen = game.screen if screens else None
                steps[i].append((features[i], actions[i], values[i], game.step(actions[i]), screen))
    columns = ([np.array(x) for x in zip(*some, strict=True)] for some in steps)
    return [
        Episode(
            seen, actions, values, points.astype(np.float32), game.over, shots if screens else None
        )
        for game, (seen, actions, values, points, shots) in zip(games, columns, strict=True)
    ]
