"""From what the user names to a model, and the precision to solve it in."""

import contextlib
import dataclasses
import inspect
import os
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

import jax
import numpy as np

import hodojax as hj
from hodojax._runtime import tuning
from hodojax._runtime.arrays import Numbers, as_host_array
from hodojax._runtime.checks import check_count, check_instance
from hodojax._runtime.storage import PATH, PathLike, digest
from hodojax.experience.estimate import estimate
from hodojax.io import ogbench
from hodojax.io.distances import DISTANCE_SUFFIXES
from hodojax.io.models import read_model
from hodojax.io.reading import STEPS, call_with_options, naming, plain_name
from hodojax.io.transitions import holds_recording
from hodojax.jobs.report import Line
from hodojax.model.process import as_process
from hodojax.model.ragged import per_choice

T = TypeVar("T")

BUILT_IN: dict[str, Callable[..., hj.MDP]] = {
    "rooms": hj.envs.rooms,
    "four-rooms": hj.envs.four_rooms,
    "mirrored-rooms": hj.envs.mirrored_rooms,
    "square": hj.envs.square,
    "ring": hj.envs.ring,
    "torus": hj.envs.torus,
    "windy": hj.envs.windy,
    "random": hj.envs.random_mdp,
    "eight-states": hj.envs.eight_states,
    "pessimism": hj.envs.pessimism,
}

PROCESSES: dict[str, Callable[..., hj.HiddenProcess]] = {
    "noisy-square": hj.envs.noisy_square,
    "qubit": lambda: hj.envs.mutually_unbiased(2),
    "qutrit": lambda: hj.envs.mutually_unbiased(3),
    "unsharp-qubit": hj.envs.unsharp_qubit,
    "tetrahedral": hj.envs.tetrahedral,
}

_GYMNASIUM_ID = r"[\w/-]+-v\d+"
_FOR_COUNTING = {"cell_size", "pessimism"}
_WITHOUT_SLIP = ".npz", ".pomdp", ".mdp", ".drn", ".tra", ".pexp"


@dataclasses.dataclass(frozen=True)
class Source:
    """A name with the options that the user gave for it, or an object that was `given` instead.

    The names of resumable folders are digests of its repr, so that must not change.
    """

    name: str
    options: dict[str, object]
    given: Any = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(
        cls, source: object, options: Mapping[str, object], kinds: type | UnionType = hj.MDP
    ) -> "Source":
        """Besides a name or a path, `source` may be an instance of `kinds`."""
        check_instance(source, "source", PATH | kinds)
        unset = {k for k, v in options.items() if v is None or (v is False and k != "reward_model")}
        options = {k: v for k, v in options.items() if k not in unset}
        if isinstance(source, str | os.PathLike):
            return cls(os.fspath(source), options)
        if not isinstance(source, hj.Transitions):  # No option applies to what is built.
            call_with_options(lambda: None, **options)
        name = "matrix" if isinstance(source, np.ndarray) else type(source).__name__
        return cls(name, options, source)

    @property
    def key(self) -> str:
        """The name as the built-in ones are written."""
        return self.name.lower().replace("_", "-")

    @property
    def suffix(self) -> str:
        """The one that says what a model's file holds, even if it is compressed."""
        return plain_name(self.name).suffix

    @property
    def is_table(self) -> bool:
        return Path(self.name).suffix.lower() in DISTANCE_SUFFIXES and not self.is_recording

    @property
    def is_scenarios(self) -> bool:
        return self.suffix == ".scen"

    @property
    def slips(self) -> bool:
        """Whether it is of a kind that takes `slip`."""
        fixed = self.is_table or self.is_recording or self.suffix in _WITHOUT_SLIP
        if build := BUILT_IN.get(self.key):
            return "slip" in inspect.signature(build).parameters
        return not (fixed or self.given is not None or re.fullmatch(_GYMNASIUM_ID, self.name))

    @property
    def title(self) -> str:
        settings = [k if v is True else f"{k} {v}" for k, v in self.options.items()]
        settings = [text.replace("reward_model False", "counting steps") for text in settings]
        return ", ".join([Path(self.name).name, *settings])

    def read(self, reader: Callable[..., T]) -> T:
        """What a reader makes of the file, given the options."""
        return call_with_options(reader, self.name, **self.options)

    @cached_property
    def is_recording(self) -> bool:
        if self.given is not None:
            return isinstance(self.given, hj.Transitions)
        return "columns" in self.options or holds_recording(Path(self.name))

    @cached_property
    def recording(self) -> hj.Transitions:
        options = {k: v for k, v in self.options.items() if k not in _FOR_COUNTING}
        given = self.name if self.given is None else self.given
        return call_with_options(hj.load_transitions, given, **options)

    def described_model(self) -> tuple[hj.MDP, list[Line]]:
        """The model, and one line on what it stands for and where its costs came from."""
        if self.is_recording:
            data, options = self.recording, dict[str, Any](self.options)
            with naming(self.name):
                found = estimate(data, **{k: options[k] for k in options.keys() & _FOR_COUNTING})
            text = f"{found.counted} Costs are in steps. {found.unseen}"
            return found.mdp, [("Recording", text.strip())]
        if ogbench.maze_id(self.name):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", re.escape(ogbench.ABOUT))
                return self.model(), [("Cells", ogbench.ABOUT)]
        mdp, origin = self._priced_model(self.options)
        return mdp, [("Pricing", origin or _own_costs(mdp))]

    def model(self, **more: object) -> hj.MDP:
        """A built-in model, else a file, else a Gymnasium environment."""
        if self.is_recording:
            return self.described_model()[0]
        return self._priced_model(self.options | more)[0]

    def _priced_model(self, options: dict[str, object]) -> tuple[hj.MDP, str | None]:
        name = self.name
        if self.given is not None:
            return self.given, None
        if build := BUILT_IN.get(self.key):
            with naming(name):
                return call_with_options(build, **options), None
        if Path(name).exists() or Path(name).suffix:
            return read_model(name, **options)
        if re.fullmatch(_GYMNASIUM_ID, name):
            adapt = hj.from_minigrid if name.startswith("MiniGrid") else hj.from_gymnasium
            with naming(name):
                mdp = call_with_options(lambda: adapt(name), **options)
            return mdp, f"{STEPS}, whatever the environment pays for it."
        raise ValueError(
            f"{name!r} is not a file, a Gymnasium id such as FrozenLake-v1, or a built-in name "
            f"({', '.join(BUILT_IN)}; for hodojax hidden also {', '.join(PROCESSES)})."
        )

    def process(self) -> hj.HiddenProcess:
        """A built-in process, else one from a file, else a model whose state is seen."""
        if self.given is not None:
            return as_process(self.given)
        if build := PROCESSES.get(self.key):
            with naming(self.name):
                return call_with_options(build, **self.options)
        if self.suffix in (".pomdp", ".mdp"):
            return self.read(hj.load_process)
        return as_process(self.model())


def _own_costs(mdp: hj.MDP) -> str:
    costs = np.asarray(per_choice(mdp)[3])
    counts = np.all(costs == 1, where=costs < np.inf)
    return f"{STEPS}." if counts else "The costs are the model's own."


def rewarded(mdp: hj.MDP, goals: Numbers | None) -> tuple[hj.MDP, list[list[int]]]:
    """The model with the goal cells that were named. A map that pays nothing gets its last cell."""
    cells = as_host_array(() if goals is None else goals, "goals")
    if cells.size and cells.shape[1:] != (2,):
        raise ValueError(f"goals must be a list of (row, column), such as [(3, 5)]; got {goals!r}.")
    if not cells.size and not mdp.rewards.any() and mdp.positions is not None:
        cells = np.asarray(mdp.positions[-1:])
    return hj.envs.with_goals(mdp, cells) if cells.size else mdp, cells.tolist()


def goal_lines(cells: list[list[int]]) -> list[Line]:
    """What `rewarded` did, in words."""
    places = ", ".join(f"({row:g}, {column:g})" for row, column in cells)
    text = f"Entering {places} pays 1. Name cells with --goal ROW,COLUMN."
    return [("Goals", text)] if cells else []


def in_fitting_precision(solve: Callable[[hj.MDP], T], mdp: hj.MDP, num_results: int) -> T:
    """Large jobs in float64 try float32 first, which halves the time and the memory."""
    if num_results > tuning.MOST_IN_FLOAT64 and mdp.dtype != np.float32:
        with contextlib.suppress(hj.ConvergenceError, ValueError):  # Too fine or large for it.
            return solve(mdp.astype(np.float32))
    return solve(mdp)


def without_warnings() -> warnings.catch_warnings:
    """For a method that warns of what the report says anyway."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def count_or(value: int | None, name: str, default: T) -> int | T:
    """A count that the user may leave out."""
    if value is None:
        return default
    check_count(value, name)
    return int(value)


def run_folder(out: PathLike | None, name: str, *arguments: object) -> Path | None:
    """Where to keep a run. A digest fills the {} in `name`, so that `out` can resume several."""
    if out is None:
        return None
    check_instance(out, "out", PATH)
    models = jax.tree.leaves([x.given for x in arguments if isinstance(x, Source)])
    return Path(out, name.format(digest(repr(arguments), *models)[:8]))
