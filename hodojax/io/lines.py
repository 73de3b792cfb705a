"""Long files of one record to a line, read a block at a time. NumPy converts the numbers."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hodojax.io.reading import open_text

_BLOCK_CHARACTERS = 2**22


class Lines(NamedTuple):
    """Lines without the blanks at their ends."""

    numbers: np.ndarray
    texts: np.ndarray  # Of objects.
    initials: np.ndarray  # The first character of each.

    def only(self, which: np.ndarray | slice) -> "Lines":
        return Lines(*(part[which] for part in self))

    def error(self, index: int, message: str) -> ValueError:
        return ValueError(f"Line {self.numbers[index]}, {self.texts[index][:60]!r}: {message}")

    def refuse(self, bad: np.ndarray, message: str) -> None:
        """Raise for the first line that is bad."""
        if bad.any():
            raise self.error(int(bad.argmax()), message)

    def columns(
        self, kinds: str, wanted: str, separator: str | None = None, named: Mapping[str, str] = {}
    ) -> list[np.ndarray]:
        """The cells of each line.

        Args:
            kinds: "i" is an index, "f" a number or fraction, "-" anything, and a last "*" the rest.
            named: words that stand for numbers.
        """
        used = [i for i, kind in enumerate(kinds) if kind in "if"]
        cells = None if len(used) == len(kinds) else used
        dtype = np.dtype([(f"{i}", np.int32 if kinds[i] == "i" else float) for i in used])
        fractions = {i: lambda x: number(named.get(x.strip(), x)) for i in used if kinds[i] == "f"}

        def read(texts: np.ndarray, converters: dict | None) -> np.ndarray | None:
            if not len(texts):
                return np.zeros(0, dtype)
            try:
                return np.loadtxt(texts, dtype, None, separator, converters, 0, cells, ndmin=1)
            except ValueError:
                return None

        table = read(self.texts, None)
        table = read(self.texts, fractions) if table is None else table
        if table is not None:
            return [table[f"{i}"].copy() for i in used]
        ends = range(1, len(self.texts) + 1)
        low = bisect_left(ends, True, key=lambda end: read(self.texts[:end], fractions) is None)
        if "[" in self.texts[low]:
            raise self.error(low, "Models with intervals cannot be read; export a plain one.")
        raise self.error(low, f"Expected {wanted}.")


@lru_cache(2**12)
def number(text: str) -> float:
    """A decimal number, or a fraction such as 1/3."""
    above, slash, below = text.partition("/")
    try:
        return int(above) / int(below) if slash else float(text)
    except ArithmeticError:
        raise ValueError(f"{text} is not a number.") from None


def blocks(path: Path, comment: str, skip: int = 0, last: float = np.inf) -> Iterator[Lines]:
    """The lines after the first `skip` that are neither blank nor begin with `comment`."""
    with open_text(path) as file:
        done = sum(1 for _ in islice(file, skip))
        while done < last and (texts := list(map(str.strip, file.readlines(_BLOCK_CHARACTERS)))):
            numbers = np.arange(done + 1, (done := done + len(texts)) + 1)
            lines = Lines(numbers, np.array(texts, object), np.array(texts, "U1"))
            starts = lines.initials if len(comment) == 1 else np.array(texts, f"U{len(comment)}")
            yield lines.only((numbers <= last) & (starts != "") & (starts != comment))


def opening(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines, one at a time and as they are, for a header."""
    with open_text(path) as file:
        yield from enumerate(file, 1)


class Distinct:
    """Numbers for texts, so that one that is repeated is parsed only once."""

    def __init__(self) -> None:
        self.known = defaultdict[str, int](count().__next__)
        self.parts = [np.zeros(0, np.int32)]

    def add(self, texts: list[str]) -> None:
        self.parts.append(np.fromiter(map(self.known.__getitem__, texts), np.int32, len(texts)))

    @property
    def codes(self) -> np.ndarray:
        """Where in `known` each text that was added is."""
        return np.concatenate(self.parts)
