"""Training the Rainbow agent on the emulator."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Scalar, ScalarLike

from hodojax._runtime.checkpoints import Checkpoints, fill, named_arrays
from hodojax._runtime.checks import check_count, check_flag
from hodojax._runtime.failure import ConvergenceError
from hodojax._runtime.storage import PathLike
from hodojax._runtime.training import descend, train
from hodojax.atari.games import Game, rom_of
from hodojax.atari.rainbow import Rainbow, Replayed, rainbow_loss
from hodojax.atari.replay import Replay

_GAMES, _ROUNDS = 16, 8  # What is played between bouts of learning.
_UPDATES, _BATCH = 4, 128
_BOUTS_PER_TARGET = 50
_REPLAY_BYTES, _REPLAY_STEPS = 2**31, 400_000
_ADAM = optax.chain(optax.clip_by_global_norm(10), optax.scale_by_adam(eps=4e-5))
_RATE = optax.linear_schedule(5e-4, 5e-5, 0.45, 0.55)  # By the share of the run that is done.


class _Run(NamedTuple):
    weights: nnx.State
    moments: optax.OptState
    target: nnx.State


def train_agent(
    game: str,
    *,
    num_steps: int,
    pixels: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    progress: bool | None = None,
) -> Rainbow:
    """A Rainbow agent after `num_steps` steps of four frames, with rewards clipped to ±1.

    Args:
        pixels: learn from the screen, and not from RAM, which is far quicker on a CPU.
        out: a folder to save in as it goes. The same call goes on from the weights saved there,
            with an empty replay buffer. Any other run is refused there.
    """
    check_count(num_steps, "num_steps")
    check_count(seed, "seed", 0)
    pixels, rng = check_flag(pixels, "pixels"), np.random.default_rng(seed)
    store = None if out is None else Checkpoints(out, "agent", "out")
    games, per_bout = [Game(game, pixels, rng)], _GAMES * _ROUNDS
    first, bouts, num_actions = 0, -(-int(num_steps) // per_bout), games[0].num_actions
    about = {"game": rom_of(game), "pixels": pixels, "num_actions": num_actions}
    about |= {"seed": int(seed), "num_steps": bouts * per_bout}
    graph, weights = nnx.split(Rainbow(num_actions, pixels, rngs=nnx.Rngs(int(seed))))

    def step(run: _Run, bout: int) -> tuple[_Run, float]:
        epsilon, loss = max(1 - 10 * bout / bouts, 0.02), 0.0
        for _ in range(_ROUNDS):
            _play(games, partial(_act, graph, run.weights), epsilon, rng, replay)
        if bout - first >= min(100, (bouts - first) // 4):
            where, batches = replay.sample(rng, (_UPDATES, _BATCH))
            run, losses = _learn(graph, run, batches, bout / bouts)
            if not np.isfinite(loss := float(np.asarray(losses).mean())):
                raise ConvergenceError("The agent's training diverged; try another seed.")
            replay.reprioritise(where, losses)
        return run if bout % _BOUTS_PER_TARGET else run._replace(target=run.weights), loss

    def watch(run: _Run, history: tuple[np.ndarray, np.ndarray]) -> str:
        steps = int(history[0][-1]) * per_bout
        if store:
            store.save(about | {"steps": steps}, named_arrays(run.weights))
        return f"{steps:,} steps"

    with store.writing() if store else contextlib.nullcontext():
        if store and (saved := store.load()):
            # The first release stored neither the seed nor the length.
            unknown = {"seed": seed, "num_steps": max(bouts * per_bout, saved.about["steps"])}
            store.check_same(unknown | saved.about, about)
            first, weights = saved.about["steps"] // per_bout, fill(weights, saved.arrays)
        if first >= bouts:
            return nnx.merge(graph, weights)
        games += [Game(game, pixels, rng) for _ in range(_GAMES - 1)]
        for one in games:
            one.begin()
        blank = np.stack([one.observation for one in games])
        rounds = min(_REPLAY_BYTES // blank.nbytes, _REPLAY_STEPS // _GAMES, (bouts + 1) * _ROUNDS)
        replay, run = Replay(rounds, blank), _Run(weights, _ADAM.init(weights), weights)
        what = "Training the agent"
        run, _ = train(step, run, bouts, watch, what=what, progress=progress, first=first)
    return nnx.merge(graph, run.weights)


def load_agent(path: PathLike, game: str) -> Rainbow:
    """The agent that `train_agent` saved for this game, even if that run is still going."""
    saved = Checkpoints(path, "agent").require(game=rom_of(game))
    agent = Rainbow(saved.about["num_actions"], saved.about["pixels"], rngs=nnx.Rngs(0))
    return fill(agent, saved.arrays)


def _play(
    games: list[Game],
    act: Callable[..., Array],
    epsilon: float,
    rng: np.random.Generator,
    replay: Replay,
) -> None:
    """One step in each game. Losing a life ends the return, which speeds learning."""
    seen, lives = np.stack([one.observation for one in games]), [one.lives for one in games]
    random = rng.integers(games[0].num_actions, size=len(games))
    actions = np.where(rng.random(len(games)) < epsilon, random, act(seen))
    points = [one.step(action) for one, action in zip(games, actions, strict=True)]
    ends = [one.over or one.lives < before for one, before in zip(games, lives, strict=True)]
    replay.add(seen, actions, np.sign(points), ends)
    for one in games:
        if one.over:
            one.begin()


@partial(jax.jit, static_argnums=0)
def _act(graph: nnx.GraphDef, weights: nnx.State, observations: Array) -> Array:
    return nnx.merge(graph, weights)(observations)[0]


@partial(jax.jit, static_argnums=0)
def _learn(
    graph: nnx.GraphDef, run: _Run, batches: Replayed, done: ScalarLike
) -> tuple[_Run, Float[Array, "updates batch"]]:
    def loss(weights: nnx.State, batch: Replayed) -> tuple[Scalar, Array]:
        return rainbow_loss(nnx.merge(graph, weights), nnx.merge(graph, run.target), batch)

    learned, losses = descend(loss, _ADAM, _RATE(done), (run.weights, run.moments), batches)
    return _Run(*learned, run.target), losses
