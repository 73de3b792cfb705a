"""Recorded transitions in a file."""

import re

import numpy as np

from hodojax._runtime.storage import PathLike
from hodojax.experience.transitions import Transitions, as_transitions
from hodojax.io.reading import as_path, naming
from hodojax.io.tables import Row, find_separator, is_number, parse_numbers, read_rows

_SPELLINGS = {
    "state": ("state", "s", "obs", "observation"),
    "action": ("action", "a", "act"),
    "next state": (
        *("nextstate", "s'", "state'", "s2", "sprime", "snext", "nexts", "next"),
        *("nextobs", "nextobservation"),
    ),
    "reward": ("reward", "r"),
    "terminal": ("terminal", "terminated", "done"),
}
_COLUMNS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_NEEDED = list(_SPELLINGS)[:3]
_RANGES = {"reward": (np.inf, "a number"), "terminal": (2, "0 or 1")}


def load_transitions(path: PathLike, *, decimal: str | None = None) -> Transitions:
    """Transitions from a CSV file with the columns state, action and next state.

    A header lets them stand in any order, beside reward, terminal and columns that are ignored.
    An `.npz` file holds `observations`, `actions` and `terminals` as OGBench's do, or the fields of
    `Transitions`.

    Args:
        decimal: the decimal mark, "." or ",", for a file whose numbers do not show it.
    """
    path = as_path(path)
    with naming(path):
        if path.suffix.lower() == ".npz":
            return as_transitions(path)
        columns, body = _dissect(list(read_rows(path, find_separator(path))))
        if not body:
            raise ValueError("It holds no transitions.")
        texts = _column_texts(body, list(columns.values()))
        numbers = parse_numbers(texts, lambda _, j: body[j].line, decimal)
        found = dict(zip(columns, numbers, strict=True))
        for (name, values), text in zip(found.items(), texts, strict=True):
            top, wanted = _RANGES.get(name, (2**31, "a whole number from 0"))
            whole = (name == "reward") | ((values >= 0) & (values == values.round()))
            if (bad := ~(whole & (abs(values) < top))).any():
                line, cell = body[bad.argmax()].line, text.split("\t")[bad.argmax()].strip()
                raise ValueError(f"The {name} on line {line} is {cell!r}; it must be {wanted}.")
        state, action, after = (found[name].astype(np.int32) for name in _NEEDED)
        return Transitions(state, action, found.get("reward"), after, found.get("terminal"))


def _column_texts(rows: list[Row], wanted: list[int]) -> list[str]:
    """The cells of each wanted column, joined by tabs, with true and false as 1 and 0."""
    width = max(max(row.width for row in rows), max(wanted) + 1)
    cells = "\t".join(row.text + "\t " * (width - row.width) for row in rows).split("\t")
    texts = ["\t".join(cells[i::width]) or " " for i in wanted]
    for word, digit in (("true", "1"), ("false", "0")):
        flag = re.compile(rf"\b{word}\b", re.IGNORECASE)
        texts = [flag.sub(digit, text) if word in text.lower() else text for text in texts]
    return texts


def _dissect(rows: list[Row]) -> tuple[dict[str, int], list[Row]]:
    """Which column holds what, and the rows below the header."""
    if not rows:
        raise ValueError("It is empty.")
    for index, row in enumerate(rows):
        line, cells = row.line, row.cells
        keys = ["".join(c for c in cell.lower() if c.isalnum() or c == "'") for cell in cells]
        names = [_COLUMNS.get(key) or _COLUMNS.get(key.removesuffix("s")) for key in keys]
        if set(names) >= set(_NEEDED):
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise ValueError(f"Line {line} names the {twice[0]} twice; remove one column.")
            body = [below for below in rows[index + 1 :] if below.text != row.text]
            return {name: i for i, name in enumerate(names) if name}, body
        if len(cells) >= 3 and all(map(is_number, cells[:3])):
            titled = index == 0 or rows[index - 1].width < 3
            if titled and all(below.width <= 3 for below in rows[index:]):
                return {name: i for i, name in enumerate(_NEEDED)}, rows[index:]
            break
    raise ValueError("It needs a header that names the columns state, action and next_state.")
