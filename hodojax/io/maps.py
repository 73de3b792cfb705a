"""Grid files: Moving AI maps (Sturtevant, 2012) and plain text."""

from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, ScalarLike

from hodojax._runtime.results import describe
from hodojax._runtime.storage import PathLike
from hodojax.envs.terrain import ASCII, FREE, WALL, WATER, parse_terrain, terrain_mdp
from hodojax.io.reading import STEPS, as_path, naming, read_text
from hodojax.model.mdp import MDP

_MOVING_AI = dict.fromkeys(".GS", FREE) | dict.fromkeys("@OT", WALL) | {"W": WATER}


class Scenarios(NamedTuple):
    """A map with diagonal moves, and for each problem on it two states and the published cost."""

    mdp: MDP
    starts: Int[np.ndarray, " problems"]
    goals: Int[np.ndarray, " problems"]
    lengths: Float[np.ndarray, " problems"]

    def __repr__(self) -> str:
        return describe(self)


def load_scenarios(path: PathLike, map_path: PathLike | None = None) -> Scenarios:
    """Read a Moving AI `.scen` file, with the map that it names unless `map_path` is given."""
    with naming(path):
        return _scenarios(as_path(path), map_path, 0.0, True)


def read_scenario_map(path: Path, slip: ScalarLike = 0.0, diagonal: bool = True) -> tuple[MDP, str]:
    """The map of a `.scen` file."""
    return _scenarios(path, None, slip, diagonal).mdp, _costs(diagonal)


def read_moving_ai(path: Path, slip: ScalarLike = 0.0, diagonal: bool = False) -> tuple[MDP, str]:
    """A map with the header `type`, `height`, `width`, `map`."""
    return terrain_mdp(_moving_ai_terrain(path), slip, diagonal), _costs(diagonal)


def _costs(diagonal: bool) -> str:
    return f"{STEPS}, and a diagonal one √2." if diagonal else f"{STEPS}."


def _moving_ai_terrain(path: Path) -> np.ndarray:
    lines = [(number, line.strip().upper()) for number, line in _lines(path) if line.strip()]
    start = next((i for i, (_, line) in enumerate(lines) if line == "MAP"), None)
    if start is None:
        raise ValueError(
            "It has no line that says 'map', which ends a Moving AI header. "
            "For a plain grid of # and ., name the file .txt."
        )
    header = {words[0]: words[1] for _, line in lines[:start] if len(words := line.split()) == 2}
    if not all(header.get(key, "").isdecimal() for key in ("HEIGHT", "WIDTH")):
        raise ValueError("Its header must give a whole height and width, such as 'height 32'.")
    height, width = int(header["HEIGHT"]), int(header["WIDTH"])
    rows = lines[start + 1 :]
    for number, line in rows:
        if len(line) != width:
            raise ValueError(f"Line {number} has {len(line)} cells; the header says width {width}.")
    if len(rows) != height:
        raise ValueError(f"It has {len(rows)} rows; the header says height {height}.")
    return parse_terrain(rows, _MOVING_AI)


def read_grid(path: Path, slip: ScalarLike = 0.0, diagonal: bool = False) -> tuple[MDP, str]:
    """A grid as `gridworld` reads it, but for the spaces that editors add and remove."""
    rows = [(number, line) for number, line in _lines(path) if line]
    trimmed = [(number, line.rstrip()) for number, line in rows if line.strip()]
    lines = [line for _, line in trimmed]
    # A space is a free cell. Those that end a row are stray only if the rest is a rectangle that is
    # walled all round or drawn in dots, and no row is all spaces.
    if len(set(map(len, lines))) == 1:
        border = lines[0] + lines[-1] + "".join(line[0] + line[-1] for line in lines)
        dotted = " " not in "".join(lines) and "." in "".join(lines)
        empty_row = any(line.isspace() and len(line) >= len(lines[0]) for _, line in rows)
        if set(border) <= set("#*") or (dotted and not empty_row):
            rows = trimmed
        elif not empty_row and all(line.endswith(("# ", "* ", "  ")) for _, line in rows):
            raise ValueError(
                "Every row ends in spaces, which may be free cells or stray. Remove them, or write "
                "free cells as dots."
            )
    return terrain_mdp(parse_terrain(rows, ASCII), slip, diagonal), _costs(diagonal)


def _scenarios(
    path: Path, map_path: PathLike | None, slip: ScalarLike, diagonal: bool
) -> Scenarios:
    numbers, names, places, lengths = [], set(), [], []
    for number, line in _lines(path):
        if not line.strip() or line.split()[0].lower() == "version":
            continue
        try:
            head, *whole, length = line.rsplit(None, 7)
            names.add(head.split(None, 1)[1])
            places.append(np.array(whole, np.int32).reshape(3, 2)[:, ::-1])
            lengths.append(float(length))
        except (ValueError, IndexError, OverflowError):
            raise ValueError(
                f"Line {number} must hold a bucket, the map's name, width and height, the x and y "
                "of the start and of the goal, and a length."
            ) from None
        numbers.append(number)
    if len(names) != 1:
        raise ValueError(f"It must list problems on one map; it names {len(names)}.")
    map_path = _find_map(path, *names) if map_path is None else as_path(map_path)
    with naming(map_path):
        terrain = _moving_ai_terrain(map_path)
        mdp = terrain_mdp(terrain, slip, diagonal)
    states = np.full(terrain.shape, -1, np.int32)
    states[tuple(np.asarray(mdp.positions).T)] = np.arange(mdp.num_states)
    for number, (shape, *ends) in zip(numbers, places, strict=True):
        if tuple(shape) != states.shape:
            raise ValueError(
                f"Line {number} is for a map of width {shape[1]} and height {shape[0]}, which "
                f"{map_path.name} is not."
            )
        for y, x in ends:
            if not (0 <= y < shape[0] and 0 <= x < shape[1] and states[y, x] >= 0):
                raise ValueError(f"Line {number} names x = {x}, y = {y}, which is no free cell.")
    rows, columns = np.array(places)[:, 1:].T
    starts, goals = states[rows, columns]
    return Scenarios(mdp, starts, goals, np.array(lengths))


def _find_map(path: Path, name: str) -> Path:
    named = PureWindowsPath(name)  # It knows both kinds of slash.
    for found in (path.parent / named.name, path.parent / named.as_posix()):
        if found.is_file():
            return found
    raise ValueError(
        f"Its map, {named.name}, is not beside it. Put it there, or give load_scenarios its path."
    )


def _lines(path: Path) -> list[tuple[int, str]]:
    text = read_text(path)
    if not text.strip():
        raise ValueError("It is empty.")
    return list(enumerate(text.splitlines(), 1))
