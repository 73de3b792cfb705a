"""Cassandra's `.pomdp` and `.mdp` files, after the grammar of pomdp-solve (Cassandra, 1998)."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hodojax._runtime.arrays import first_index
from hodojax._runtime.memory import require_memory
from hodojax.io import explicit
from hodojax.io.explicit import RewardModel
from hodojax.io.reading import STEPS, naming, read_text
from hodojax.model.checks import ROW_TOLERANCE
from hodojax.model.mdp import MDP
from hodojax.model.process import HiddenProcess

_SETS = ("states", "actions", "observations")
_AXES = {
    "t": ("actions", "states", "states"),
    "o": ("actions", "states", "observations"),
    "r": ("actions", "states", "states", "observations"),
}
_KEYWORD = re.compile(
    r"(?i)(?<![^\s:])([tor]|states|actions|observations|discount|values|"
    r"start(?:\s+(?:in|ex)clude)?)\s*:"
)
_MOST = 10**7
"""The most members of a set. A header of a few bytes should not be able to fill the memory."""


class _Statement(NamedTuple):
    keyword: str
    text: str  # All that follows its colon.
    line: int

    def error(self, message: str, word: str = "") -> ValueError:
        """A complaint about the line that holds `word`, or else about the first."""
        found = re.search(rf"(?<![^\s:]){re.escape(word)}(?![^\s:])", self.text) if word else None
        line = self.line + self.text.count("\n", 0, found.start() if found else 0)
        return ValueError(f"Line {line}: {message}")


def read_mdp(path: Path, reward_model: RewardModel = None) -> tuple[MDP, str]:
    """The underlying MDP, with payoffs averaged over the next state and the observation."""
    file = _File(path)
    moves = file.probabilities("t")
    paid, priced = file.payoffs(moves).T, file.gives_costs(reward_model)
    mdp = MDP.from_dense(
        moves,
        0 - paid if file.holds_costs else paid,
        costs=paid if priced else None,
        layout="ASS",
        initial=file.start,
        state_names=file.listed("states"),
    )
    why = "as asked" if file.holds_costs else "since the file's values are rewards"
    return mdp, "The costs are the file's values." if priced else f"{STEPS}, {why}."


def read_process(path: Path, reward_model: RewardModel = None) -> HiddenProcess:
    """The process. A file without observations shows its state."""
    file = _File(path)
    moves = file.probabilities("t")
    if file.gives_costs(reward_model):
        paid = file.payoffs(moves)
        # Staying put never helps to arrive, so it does no harm to charge for it.
        stays = (moves.diagonal(axis1=1, axis2=2) > 0) & (np.count_nonzero(moves, axis=-1) == 1)
        if (lost := ~np.isclose(paid, 1) & ~(stays & (paid == 0))).any():
            raise ValueError(
                f"The cost for {file.place('r', first_index(lost))} is {paid[lost][0]:g}, and a "
                "process with hidden state can only count steps. Ask for that with "
                "reward_model=False."
            )
    return HiddenProcess.classical(
        moves.swapaxes(0, 1),
        file.probabilities("o") if file.is_hidden else None,
        initial=file.start,
        action_names=file.listed("actions"),
        outcome_names=file.listed("observations" if file.is_hidden else "states"),
    )


class _File:
    """What the statements of a file have said. A later one overwrites an earlier."""

    def __init__(self, path: Path) -> None:
        self.counts: dict[str, int] = {}
        self.names: dict[str, dict[str, int]] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.lines: dict[str, np.ndarray] = {}  # Where each row of a table was last written.
        self.holds_costs, self.start = False, np.zeros(0)
        for statement in _statements(read_text(path)):
            keyword, text, _ = statement
            if not text.strip():
                raise statement.error(f"Nothing follows '{keyword}:'. Is the file cut short?")
            if keyword in _SETS:
                self._declare(statement)
            elif keyword in _AXES:
                self._fill(statement)
            elif keyword.startswith("start"):
                self._begin(statement)
            elif keyword == "discount":
                _numbers(statement, text, ())
            elif (kind := text.strip().lower().removesuffix("s")) in ("reward", "cost"):
                self.holds_costs = kind == "cost"
            else:
                word = text.split()[-1]
                raise statement.error(f"values must be reward or cost; got {word!r}.", word)
        if "t" not in self.tables:
            raise ValueError("It has no 'T:' lines, so it is not in Cassandra's format.")

    @property
    def is_hidden(self) -> bool:
        return "observations" in self.counts

    def gives_costs(self, reward_model: RewardModel) -> bool:
        """With `values: cost` the file has one reward model, which has no name."""
        return explicit.chosen([""] * self.holds_costs, reward_model) is not None

    def table(self, name: str) -> np.ndarray:
        """Rewards have no length along the next state or observation until a line needs it."""
        if name not in self.tables:
            shape = [self.counts[axis] for axis in _AXES[name][: 2 if name == "r" else 3]]
            self.tables[name] = _zeros((*shape, 1, 1) if name == "r" else shape)
            self.lines[name] = np.zeros(shape[:2], int)
        return self.tables[name]

    def listed(self, axis: str) -> list[str] | None:
        """The names along an axis, or None if the file only counts them."""
        return list(self.names.get(axis, ())) or None

    def place(self, name: str, at: tuple[int, ...]) -> str:
        """A row of a table, in words."""
        action, state = (
            (self.listed(axis) or range(self.counts[axis]))[i]
            for axis, i in zip(_AXES[name], at, strict=False)
        )
        return f"action {action} and state {state}"

    def probabilities(self, name: str) -> np.ndarray:
        totals = self.table(name).sum(-1)
        if (bad := abs(totals - 1) > ROW_TOLERANCE).any():
            at = first_index(bad)
            row = f"{name.upper()} for {self.place(name, at)}"
            if line := self.lines[name][at]:
                raise ValueError(f"Line {line}: {row} sums to {totals[at]:.7g}, not 1.")
            raise ValueError(f"No line gives {row}. Is the file cut short?")
        self.tables[name] /= totals[..., None]
        return self.tables[name]

    def payoffs(self, moves: np.ndarray) -> np.ndarray:
        """[A, S] the mean of the file's rewards or costs."""
        paid = self.table("r")
        emissions = self.probabilities("o") if self.is_hidden else None
        if emissions is not None and paid.shape[3] > 1:
            return np.einsum("ast,ato,asto->as", moves, emissions, paid)
        return (moves * paid[..., 0]).sum(-1)

    def _declare(self, statement: _Statement) -> None:
        axis, words = statement.keyword, statement.text.split()
        if axis in self.counts or self.tables:
            raise statement.error(f"Declare the {axis} once, before any T, O or R.")
        if stray := re.search(r"([^\s:]*)\s*:", statement.text):
            raise statement.error(f"'{stray[1]}:' is no keyword of this format.", stray[1])
        counted = len(words) == 1 and words[0].isdecimal()
        count = int(words[0]) if counted else len(words)
        if len(set(words)) < len(words) or not count:
            raise statement.error(f"The {axis} need distinct names, or a count above 0.")
        if count > _MOST:
            raise statement.error(f"{count:,} {axis} would fill the memory. Check the count.")
        self.counts[axis] = count
        self.names |= {} if counted else {axis: {word: i for i, word in enumerate(words)}}
        states, actions, observations = (self.counts.get(axis, 1) for axis in _SETS)
        with naming(f"Line {statement.line}"):
            # Each entry is copied a few times on its way to the device, and each row is sorted.
            size = actions * states * (32.0 * (states + observations) + 400)
            require_memory(size, f"{count:,} {axis}", "Check the count.")
        if axis == "states":
            self.start = np.full(count, 1 / count)

    def _require(self, statement: _Statement, axes: Iterable[str]) -> None:
        if missing := [axis for axis in axes if axis not in self.counts]:
            raise statement.error(f"'{missing[0]}:' must come before this line.")

    def _index(self, statement: _Statement, word: str, axis: str) -> slice:
        if word == "*":
            return slice(None)
        number = self.names.get(axis, {}).get(word, int(word) if word.isdecimal() else None)
        if number is None or number >= self.counts.get(axis, 1):
            raise statement.error(f"{word!r} is not one of the {axis}.", word)
        return slice(number, number + 1)

    def _begin(self, statement: _Statement) -> None:
        self._require(statement, ["states"])
        count, words = self.counts["states"], statement.text.split()
        if words[0].isdecimal():  # With one state, 0 is its number and 1 its probability.
            names_states = len(words) == 1 and (count > 1 or int(words[0]) == 0)
        else:
            names_states = words[0] in self.names.get("states", ())
        if names_states or statement.keyword != "start":
            chosen = np.zeros(count, bool)
            for word in words:
                chosen[self._index(statement, word, "states")] = True
            chosen ^= statement.keyword == "start exclude"
            self.start = chosen / max(chosen.sum(), 1)
        else:
            self.start = _numbers(statement, statement.text, (count,))
        if abs(self.start.sum() - 1) > ROW_TOLERANCE:
            raise statement.error(f"The start sums to {self.start.sum():.7g}, not 1.")

    def _split(self, statement: _Statement) -> tuple[list[str], str]:
        """The words that pick entries of a table, and the text of their values."""
        axes = _AXES[statement.keyword]
        *words, last = statement.text.split(":", len(axes))
        words = [word.strip() for word in words]
        if len(words) == len(axes):  # A colon before the value.
            return words, last
        word, rest = [*last.split(None, 1), "", ""][:2]
        if word not in self.names.get(axes[len(words)], ()):
            if glued := re.fullmatch(r"(\*|\d+(?=[+-])|[^+]+(?<!\de)(?=\+))(.+)", word):  # *-1
                return [*words, glued[1]], f"{glued[2]} {rest}"
            if words and (not rest or re.fullmatch(r"[+-].*|\d*\..*", word)):
                return words, last  # It cannot pick an entry, so again a colon before the values.
        return [*words, word], rest

    def _fill(self, statement: _Statement) -> None:
        name, axes = statement.keyword, _AXES[statement.keyword]
        self._require(statement, axes[:3])
        words, rest = self._split(statement)
        index = [self._index(statement, *pair) for pair in zip(words, axes, strict=False)]
        given, full = len(index), [self.counts.get(axis, 1) for axis in axes]
        if name == "t" and given < 3 and rest.strip().lower() == "reset":
            values = self.start
        else:
            values = _numbers(statement, rest, tuple(full[given:]))
        table = self.table(name)
        varies = [*(part.stop for part in index), *[True] * (len(axes) - given)]
        shape = tuple(n if v else now for v, n, now in zip(varies, full, table.shape, strict=True))
        if shape != table.shape:
            table = self.tables[name] = _zeros(shape) + table
        table[tuple(index)] = values
        if name != "r":
            first = statement.line + statement.text.count("\n") - rest.count("\n")
            self.lines[name][tuple(index[:2])] = _row_lines(rest, first, full[given:])


def _row_lines(text: str, first: int, shape: list[int]) -> np.ndarray | int:
    """The line on which each row of a matrix begins, or on which any other values do."""
    if len(shape) == 2:
        counts = [len(line.split()) for line in text.split("\n")]
        if sum(counts) == math.prod(shape):
            return first + np.searchsorted(np.cumsum(counts), np.arange(shape[0]) * shape[1] + 1)
    return first + text.count("\n", 0, len(text) - len(text.lstrip()))


def _statements(text: str) -> Iterator[_Statement]:
    """Each keyword with the text up to the next."""
    text = re.sub("#.*", "", text)
    keyword, start, line = "", 0, 1
    for found in (*_KEYWORD.finditer(text), None):
        body = text[start : found.start() if found else None]
        if found and keyword in _AXES and body.rstrip()[-1:] in ("", ":"):
            continue  # After a colon of a table, 'r' or 'T' is a name.
        if keyword:
            yield _Statement(keyword, body, line)
        elif words := body.replace(":", " ").split():
            message = f"Expected a keyword such as 'states:'; got {words[0]!r}."
            raise _Statement("", body, 1).error(message, words[0])
        if found:
            line += text.count("\n", start, found.end())
            keyword, start = " ".join(found[1].lower().split()), found.end()


def _numbers(statement: _Statement, text: str, shape: tuple[int, ...]) -> np.ndarray:
    """The values of a statement. All but those of R are probabilities."""
    chances, only = statement.keyword != "r", text.strip().lower()
    if chances and only == "uniform" and shape:
        return np.broadcast_to(1 / shape[-1], shape)
    if chances and only == "identity" and len(shape) == 2 and shape[0] == shape[1]:
        return np.eye(shape[0])
    if "-" in text or "+" in text:  # A sign is a word of its own, whatever spaces surround it.
        text = re.sub(r"(?<![eE])([+-])\s*", r" \1", text)
    values = []
    for word in text.split():
        try:
            values.append(value := float(word))
        except ValueError:
            raise statement.error(f"Expected a number; got {word!r}.", word) from None
        if not (0 <= value <= 1 + ROW_TOLERANCE if chances else math.isfinite(value)):
            raise statement.error(f"{word} must be {'from 0 to 1' if chances else 'finite'}.", word)
    if len(values) != math.prod(shape):
        raise statement.error(f"This needs {math.prod(shape)} numbers, and has {len(values)}.")
    return np.array(values).reshape(shape)


def _zeros(shape: Sequence[int]) -> np.ndarray:
    require_memory(24.0 * math.prod(shape), "Its tables", "Use a smaller model.")
    return np.zeros(shape)
