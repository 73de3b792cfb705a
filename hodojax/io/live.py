"""Holding an adapter's model against steps of the live environment.

A class says little about what its `step` does, so a copy of the environment, wrappers and all, is
played. Each step must be one that the model allows, and about as often as the model says.
"""

import contextlib
import copy
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

Outcome = tuple[Hashable, float, bool]
"""The next state, the reward, and whether the episode ends."""

Moves = Mapping[int, Mapping[Outcome, float]]
"""The chance of each outcome of each of a state's actions."""

_SURPRISE = 25
"""A true model explains a count this badly with a chance below 2 exp(−25), by Chernoff's bound."""


class Departure(Exception):
    """What an environment did that its model rules out."""


def outcome(state: Hashable, reward: float = 0, ended: bool = False) -> Outcome:
    """Rewards count as equal if they are in float32."""
    return state, float(np.float32(reward)), bool(ended)


def copies(env: Any) -> list[Any]:
    """A copy of the environment and then of each wrapper round it, none of which draws."""
    layers = [env]
    while layers[0] is not env.unwrapped and hasattr(layers[0], "env"):
        layers.insert(0, layers[0].env)
    made: list[Any] = []
    memo: dict[int, Any] = {}
    for layer in layers:
        if type(layer).__module__ == "gymnasium.wrappers.rendering":  # It would write or show.
            memo[id(layer)] = made[-1]
            continue
        if patched := {"step", "reset"} & vars(layer).keys():
            raise ValueError(
                f"This {type(layer).__name__} has had its `{min(patched)}` replaced, so it cannot "
                "be copied and played. Make the change in a wrapper or a subclass."
            )
        made.append(memo.setdefault(id(layer), object.__new__(type(layer))))
        for name, value in vars(layer).items():
            vars(made[-1])[name] = None  # For a window, or an open file.
            with contextlib.suppress(TypeError, ValueError):
                vars(made[-1])[name] = copy.deepcopy(value, memo)
    if getattr(made[0], "render_mode", None) == "human":
        made[0].render_mode = None
    return made


def spy(env: Any, method: str) -> list[tuple[tuple, Any]]:
    """A list that gains the arguments and the result of each call of a copy's method."""
    calls, inner = list[tuple[tuple, Any]](), getattr(env, method)

    def call(*arguments: object, **options: object) -> Any:
        calls.append((arguments, inner(*arguments, **options)))
        return calls[-1][1]

    setattr(env, method, call)
    return calls


def check(env: Any, play: Callable[[Any], None]) -> None:
    """Play a copy. If that raises `Departure`, refuse the innermost layer for which it does."""
    if not (fault := _fault(play, (made := copies(env))[-1])):
        return
    depth = len(made) - 1
    for inner in range(depth):
        if found := _fault(play, copies(env)[inner]):
            depth, fault = inner, found
            break
    name = type(made[depth]).__name__
    if depth:
        raise ValueError(
            f"The wrapper {name} changes what the model would be: {fault}. Pass env.unwrapped for "
            "the model without it."
        )
    raise ValueError(f"{name} does not follow its model: {fault}.")


def _fault(play: Callable[[Any], None], env: Any) -> str | None:
    try:
        with _undisturbed():
            inner, outer = (getattr(x, "action_space", None) for x in (env.unwrapped, env))
            if outer != inner:
                raise Departure(f"its actions are {outer}, and not {inner}")
            env.unwrapped.np_random = np.random.default_rng(0)
            play(env)
    except Departure as departure:
        return str(departure)
    except Exception as error:  # It is the user's code.
        return f"playing a copy of it raised {error!r}"
    return None


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Some environments draw from the global generators, which the caller may have seeded."""
    states = random.getstate(), np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class Trial:
    """Steps of an environment, which raise `Departure` if its model rules them out.

    Args:
        moves: the model, for each state.
        starts: the chance of starting in each state, if the model has one.
        reset: begins an episode, and gives its state.
        step: takes an action, and gives the outcome and whether time ran out.
    """

    def __init__(
        self,
        moves: Callable[[Any], Moves],
        starts: Mapping[Any, float] | None,
        reset: Callable[[], Hashable],
        step: Callable[[int], tuple[Outcome, bool]],
    ) -> None:
        self._moves, self._reset, self._step = moves, reset, step
        self._starts = starts and {outcome(state): p for state, p in starts.items()}
        self._counts: defaultdict[Any, Counter[Outcome]] = defaultdict(Counter)
        self.seen: set[Outcome] = set()
        self.reset()

    def reset(self) -> None:
        self.state = self._start = self._reset()
        if self._starts:
            if outcome(self.state) not in self._starts:
                raise Departure(f"it starts in state {self.state}, where the model does not")
            self._counts[None][outcome(self.state)] += 1

    def step(self, action: int) -> None:
        found, timed_out = self._step(action)
        if found not in (allowed := self._moves(self.state)[action]):
            expected = [x for x in allowed if x[0] == found[0]] or list(allowed)[:3]
            raise Departure(
                f"action {action} in state {self.state} led to {_words(found)}, where the model "
                f"has {' or '.join(map(_words, expected))}"
            )
        self._counts[self.state, action][found] += 1
        self.seen.add(found)
        self.state = found[0]
        if found[2] or timed_out or not self._moves(self.state):
            self.reset()

    def walk(self, steps: int) -> None:
        """Make for the nearest untried action, learning how far it is. Then act at random."""
        rng, far = random.Random(0), defaultdict[Hashable, float](float)

        def distance(action: int) -> float:
            if (self.state, action) not in self._counts:
                return 0
            chances = self._moves(self.state)[action].items()
            return 1 + sum(p * far[self._start if ends else to] for (to, _, ends), p in chances)

        for done in range(steps):
            if not (actions := list(self._moves(self.state))):
                return
            rng.shuffle(actions)
            if 4 * done < 3 * steps:
                actions[0] = min(actions, key=distance)
                far[self.state] = distance(actions[0])
            self.step(actions[0])

    def check_frequencies(self) -> None:
        """Each action's counts alone, and then pooled with those that have the same chances."""
        pools: dict[tuple[float, ...], np.ndarray] = {}
        for key, counts in self._counts.items():
            row = self._moves(key[0])[key[1]] if key else self._starts
            if row and len(row) > 1:
                chances, found = tuple(row.values()), np.array([counts[each] for each in row])
                pools[chances] = pools.get(chances, 0) + found
                if counts.total() > 1:
                    what = f"action {key[1]} in state {key[0]}" if key else "its start"
                    _check_counts(chances, found, what)
        for chances, found in pools.items():
            _check_counts(chances, found, "its random moves")


def _check_counts(chances: tuple[float, ...], counts: np.ndarray, what: str) -> None:
    from scipy.special import rel_entr

    expected, shares = np.divide(chances, sum(chances)), counts / counts.sum()
    surprise = counts.sum() * (rel_entr(shares, expected) + rel_entr(1 - shares, 1 - expected))
    if surprise[worst := surprise.argmax()] > _SURPRISE:
        raise Departure(
            f"an outcome of {what} came {counts[worst]:,} times in {counts.sum():,}, where the "
            f"model gives it a chance of {expected[worst]:.3g}"
        )


def _words(found: Outcome) -> str:
    return f"state {found[0]} with a reward of {found[1]:g}{' and an ending' * found[2]}"
