"""Tables of text, as spreadsheets and scripts save them.

`np.loadtxt` converts the numbers. It and pandas cannot find a table among titles and notes, or read
rows of unequal length, so the rows are split here.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hodojax._runtime.checks import check_choice

MISSING = "", "NA", "NaN", "nan"
_NUMBER = re.compile(r"[+-]?([.,]?\d[\d.,]*(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE)
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?")
    for mark, group in (".,", ",.")
}
_DOUBTFUL = r"[+-]?[1-9]\d?\d?[.,]\d{3}"


class Row(NamedTuple):
    """A line's cells, without the empty ones at the end. One string holds them, to save memory."""

    line: int
    text: str  # The cells, joined by tabs.

    @property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.text.split("\t")]

    @property
    def first(self) -> str:
        return self.text.partition("\t")[0].strip()

    @property
    def rest(self) -> str:
        return self.text.partition("\t")[2]

    @property
    def width(self) -> int:
        return self.text.count("\t") + 1


def find_separator(path: Path) -> str:
    """The separator that the first lines have in common. A space stands for any run of blanks."""
    with path.open(encoding="utf-8-sig") as file:
        lines = [re.sub(r'"[^"]*"', '""', line[:2000])[:200] for line in islice(file, 200)]
    lines = [line.strip(" \n") for line in lines if line.strip()]
    # A comma may be a decimal mark, so any other separator that most lines hold comes first.
    share = {mark: sum(mark in line for line in lines) for mark in ";\t|"}
    if max(share.values()) > len(lines) / 2:
        return max(share, key=share.__getitem__)
    spaced = sum("," not in line and bool(re.search(r"\s[-.\d]", line)) for line in lines)
    return " " if spaced > sum(bool(re.search(r',\s*[-."\d]', line)) for line in lines) else ","


def read_rows(path: Path, separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(file, 1)
        for number, line in lines:
            line = _plainly_typed(line, separator)
            if separator == " ":
                line = " ".join(line.split())
            elif separator != "\t":
                line = line.replace("\t", " ")
            if '"' not in line:
                text = line.replace(separator, "\t")
            else:  # Only the part up to the last quote needs the slower CSV reader.
                end = -1 if line.count('"') % 2 else line.find(separator, line.rindex('"'))
                head, tail = (line, "") if end < 0 else (line[:end], line[end:])
                more = (line for _, line in lines if not tail)  # A quoted cell may span lines.
                reader = csv.reader(chain([head], more), delimiter=separator, skipinitialspace=True)
                try:
                    cells = [cell.replace("\t", " ") for cell in next(reader)]
                except csv.Error as error:
                    raise ValueError(f"Line {number} is not CSV ({error}).") from error
                text = "\t".join(cells) + tail.replace(separator, "\t")
            if text := text.rstrip():
                yield Row(number, text)


def _plainly_typed(line: str, separator: str) -> str:
    """The line with plain minus signs in its numbers, and no spaces between their thousands."""
    by_blanks = separator in " \t"
    if line.isascii() and (by_blanks or " " not in line):
        return line
    edge = rf'"\t\n{re.escape(separator)}' + " " * by_blanks
    gap = "[\u00a0\u2009\u202f" + " " * (not by_blanks) + "]"
    grouped = rf"(?<![^{edge}]) *[-+]?[1-9]\d{{0,2}}({gap}\d{{3}})+(?=([.,]\d*)? *(?![^{edge}]))"
    line = re.sub(rf"((?<![^{edge} ])|(?<=\d[eE]))−(?=[\d.,])", "-", line)
    return re.sub(grouped, lambda found: re.sub(gap, "", found[0]), line)


def is_number(cell: str) -> bool:
    """Whether a cell reads as a number with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def parse_numbers(
    texts: Sequence[str], line_of: Callable[[int, int], int], decimal: str | None
) -> Iterator[np.ndarray]:
    """The floats in each text of cells joined by tabs, NaN where they are missing.

    Args:
        line_of: the line of the file that holds cell j of text i.
        decimal: "." or ",", or None to work it out.
    """
    if decimal is not None:
        check_choice(decimal, "decimal", (".", ","))
    mark = decimal or _decimal_mark(texts, line_of)
    group = "." if mark == "," else ","

    def parse(i: int, j: int, cell: str) -> float:
        try:
            if group in cell and not _GROUPED[mark].fullmatch(cell):
                raise ValueError(cell)
            return np.nan if cell in MISSING else float(cell.replace(group, "").replace(mark, "."))
        except ValueError:
            line = line_of(i, j)
            raise ValueError(f"Line {line} holds {cell!r} where a number belongs.") from None

    for i, text in enumerate(texts):
        values = None if group in text else _plain_numbers(text.replace(mark, "."))
        if values is None:
            cells = text.split("\t") if text else []
            values = np.array([parse(i, j, cell.strip()) for j, cell in enumerate(cells)])
        yield values


def _plain_numbers(text: str) -> np.ndarray | None:
    """The quick way, or None for a text that must be read cell by cell."""
    filled = text.lstrip("\t")  # An upper triangle begins with empty cells.
    text = "nan\t" * (len(text) - len(filled)) + filled
    try:
        text = text.replace("NA", "nan") if "N" in text else text
        return np.loadtxt([text], delimiter="\t", comments=None, ndmin=1) if text.strip() else None
    except ValueError:
        return None


def _decimal_mark(texts: Sequence[str], line_of: Callable[[int, int], int]) -> str:
    """The mark that some number proves. Where none does, 1.234 is a fraction and 1,234 is asked."""
    marked = [(i, text) for i, text in enumerate(texts) if "." in text or "," in text]
    proof = re.compile(rf"\t(?! *{_DOUBTFUL} *\t)[^\t.,]*[.,][^\t]*")
    for _, text in marked:
        if found := proof.search(f"\t{text}\t"):
            last = max(".,", key=found[0].rfind)
            return last if found[0].count(last) == 1 else ".,".replace(last, "")
    for i, text in marked[:1]:
        j, cell = next((j, c) for j, c in enumerate(text.split("\t")) if "." in c or "," in c)
        # Dots that group thousands leave the numbers below 1,000 without one.
        if "," in cell or any(re.search(r"\t *[1-9]\d\d *\t", f"\t{each}\t") for each in texts):
            raise ValueError(
                f"Line {line_of(i, j)} holds {cell.strip()!r}, whose mark may set off decimals or "
                "thousands. Give the decimal mark: '.' or ','."
            )
    return "."
