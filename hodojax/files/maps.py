"""Grid files: Moving AI maps (Sturtevant, 2012) and plain text."""

from pathlib import Path
from typing import Any

from hodojax.model.mdp import MDP
from hodojax.model.terrain import ASCII, FREE, WALL, WATER, parse_terrain, terrain_mdp

_MOVING_AI = dict.fromkeys(".GS", FREE) | dict.fromkeys("@OT", WALL) | {"W": WATER}


def read_moving_ai(path: Path, slip: Any = 0.0, diagonal: bool = False) -> MDP:
    """A map with the header `type`, `height`, `width`, `map`."""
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
    return terrain_mdp(parse_terrain(rows, _MOVING_AI), slip, diagonal)


def read_grid(path: Path, slip: Any = 0.0, diagonal: bool = False) -> MDP:
    """A grid as `gridworld` reads it, but for the spaces that editors add and remove."""
    lines = _lines(path)
    rows = [(number, line.rstrip()) for number, line in lines if line.strip()]
    # A space is a free cell. Those that end a row are stray only if the grid is walled on that
    # side, or is a full rectangle whose free cells are all dots.
    walled = all(line[-1] in "#*" for _, line in rows)
    dotted = not any(" " in line for _, line in rows)
    if len({len(line) for _, line in rows}) > 1 or not (walled or dotted):
        rows = [(number, line) for number, line in lines if line]
    return terrain_mdp(parse_terrain(rows, ASCII), slip, diagonal)


def _lines(path: Path) -> list[tuple[int, str]]:
    text = path.read_text("utf-8-sig")
    if not text.strip():
        raise ValueError("It is empty.")
    return list(enumerate(text.splitlines(), 1))
