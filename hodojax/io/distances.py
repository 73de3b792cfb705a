"""Matrices of distances, as spreadsheets, R, SciPy, pandas and phylogenetics programs save them."""

import math
import re
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hodojax._runtime.arrays import first_index
from hodojax._runtime.memory import require_memory
from hodojax._runtime.storage import PathLike
from hodojax.io.reading import as_path, naming
from hodojax.io.tables import MISSING, Row, find_separator, is_number, parse_numbers, read_rows

DISTANCE_SUFFIXES = ".csv", ".tsv", ".phy", ".phylip", ".dist", ".dst", ".meg", ".lsmat"
"""The extensions that mean a table of distances, and not a model."""
_MOST_TITLES = 20


class _Table(NamedTuple):
    """The parts of a file. Those that it lacks are empty."""

    body: list[Row]  # The distances alone.
    names: list[str]  # Of the rows.
    header: list[str]  # The names of the columns.
    above: str = ""  # A lone cell above the body: a title, or the first point's name.


def load_distances(
    path: PathLike, *, decimal: str | None = None
) -> tuple[Float[np.ndarray, "points points"], list[str]]:
    """A square matrix of distances from a text file, and the name of each row.

    The file holds a square or one triangle, with names in its first row, its first column, both or
    neither. It may also be in PHYLIP's or MEGA's layout, or hold SciPy's condensed vector.

    Args:
        decimal: the decimal mark, "." or ",", for a file whose numbers do not show it.
    """
    path = as_path(path)
    with naming(path):
        separator = find_separator(path)
        names: list[str] = []
        if (matrix := _condensed(path, separator, decimal)) is None:
            table = _read_table(path, separator)
            matrix, names = _labelled(_placed(table, decimal), table)
        names = names or [str(i) for i in range(len(matrix))]
        return _checked(matrix, names), names


def _condensed(path: Path, separator: str, decimal: str | None) -> np.ndarray | None:
    """The matrix, if the file is one row or one column of numbers, as `pdist` orders them."""
    top = list(islice((row for row in read_rows(path, separator) if row.text[0] != "#"), 3))
    if not all(is_number(row.first) for row in top):
        return None
    if len(top) == 1 and top[0].width > 2:
        (values,) = parse_numbers([top[0].text], lambda *_: top[0].line, decimal)
    elif [row.width for row in top] == [1, 1, 1]:
        values = np.loadtxt(path, encoding="utf-8-sig")
    else:
        return None
    size = math.isqrt(2 * len(values)) + 1
    if size * (size - 1) != 2 * len(values):
        raise ValueError(f"It holds {len(values)} numbers, and n points have n(n − 1)/2 distances.")
    matrix = np.zeros((size, size))
    matrix[~np.tri(size, dtype=bool)] = values
    return matrix + matrix.T


def _read_table(path: Path, separator: str) -> _Table:
    rows = list(read_rows(path, separator))
    if not rows:
        raise ValueError("It is empty.")
    if rows[0].text.lower().startswith("#mega"):
        return _mega(path.read_text("utf-8-sig"))
    if rows[0].text.strip().isdecimal() and (count := int(rows[0].text)) and rows[1:]:
        named = not is_number(rows[1].first)
        if separator in " \t" and (table := _phylip(count, rows[1:])):
            return table
        headed = rows[1].width > 1 and not (rows[1].first and _holds_distances(rows[1]))
        if named and not headed and separator in " \t":
            raise ValueError(
                f"Line {rows[0].line} counts {count} points, but what follows is not a square or "
                f"a triangle of {count} named rows."
            )
        if named or count == len(rows) - 1:
            rows = rows[1:]  # The number is a count or a title, and no distance.
    if separator == " ":
        rows = _unwrapped([_with_whole_name(row) for row in rows])
    return _dissect(_with_names_first(rows), spaced=separator == " ")


def _phylip(count: int, lines: list[Row]) -> _Table | None:
    """Each row is a name and its distances, which may run on over further lines."""
    rows: list[Row] = []
    for line in lines:
        runs_on = is_number(line.first) and ("." in line.first or not is_number(lines[0].first))
        if rows and runs_on and len(lines) > count:
            rows[-1] = Row(rows[-1].line, f"{rows[-1].text}\t{line.text}")
        else:
            rows.append(_with_whole_name(line))
    if len(rows) != count:
        return None
    names = [row.first for row in rows]
    if (
        len(set(names)) < count
        and all(row.rest.partition("\t")[0].isdecimal() for row in rows)
        and not is_number(names[0])
    ):
        # Names such as "Strain 1" and "Strain 2".
        rows = [Row(row.line, row.text.replace("\t", " ", 1)) for row in rows]
    body = [Row(row.line, "\t".join(row.rest.split())) for row in rows]
    lengths, steps = [row.width if row.text else 0 for row in body], list(range(count + 1))
    layouts = [count] * count, steps[:-1], steps[1:], steps[:0:-1], steps[-2::-1]
    bare = is_number(names[0]) and not any(
        re.search("[1-9]", row.text.rpartition("\t")[2]) for row in rows
    )
    if lengths not in layouts or (bare and lengths == steps[:-1]):  # Or a triangle without names.
        return None
    return _Table(body, [row.first for row in rows], [])


def _mega(text: str) -> _Table:
    """Commands !...;, then a #name for each point, then one triangle. [Brackets] hold comments."""
    text = re.sub(r"\[[^\]]*\]|![^;]*;", lambda found: "\n" * found[0].count("\n"), text)
    lines = [Row(i, "\t".join(line.split())) for i, line in enumerate(text.split("\n"), 1)]
    names = [row.text[1:].replace("\t", " ") for row in lines if row.text.startswith("#")][1:]
    body = [row for row in lines if row.text and not row.text.startswith("#")]
    lengths, steps = [row.width for row in body], list(range(1, len(names)))
    if not steps or lengths not in (steps, steps[::-1]):
        raise ValueError(f"It names {len(names)} points, but holds no triangle of their distances.")
    return _Table([Row(0, ""), *body] if lengths == steps else [*body, Row(0, "")], names, [])


def _with_whole_name(row: Row) -> Row:
    """Where blanks separate the cells, a name runs up to the first number."""
    words = row.text.split("\t", 1)
    while len(words) == 2:
        more = words[1].split("\t", 1)
        following = more[0].strip().partition(" ")[0]
        if (
            is_number(words[0])
            or words[0] in MISSING
            or is_number(following)
            or following in MISSING
        ):
            break
        words = [f"{words[0]} {more[0]}", *more[1:]]
    return Row(row.line, "\t".join(words))


def _unwrapped(rows: list[Row]) -> list[Row]:
    """R prints a wide matrix in blocks of columns, each with a header and all the rows' names."""
    names = [row.first for row in rows]
    height = next((i - 1 for i in range(3, len(rows)) if names[i] == names[1]), 0)
    starts = range(0, len(rows), height or len(rows))
    if height < 3 or any(names[i + 1 : i + height] != names[1:height] for i in starts):
        return rows
    header = _with_whole_name(Row(rows[0].line, "\t".join(row.text for row in rows[::height])))
    joined = (
        "\t".join([names[i], *(row.rest for row in rows[i::height] if row.rest)])
        for i in range(1, height)
    )
    return [header, *(Row(row.line, text) for row, text in zip(rows[1:], joined, strict=False))]


def _with_names_first(rows: list[Row]) -> list[Row]:
    """The names of the rows may be in any column, if the header repeats them."""
    for top, row in enumerate(rows[:_MOST_TITLES]):
        header = row.cells
        for size in (len(header), len(header) - 1):  # An empty corner at the end has no cell.
            below = rows[top + 1 : top + 1 + size]
            if len(below) < max(size, 2) or below[0].first in header:
                continue
            named = {cell for cell in header if cell and not is_number(cell)}
            at = next((i for i, cell in enumerate(below[0].cells) if cell in named), 0)
            if at and all("".join(each.cells[at : at + 1]) in named for each in below):
                padded = ((each.line, [*each.cells, ""]) for each in [row, *below])
                moved = [Row(line, "\t".join([c.pop(at), *c]).rstrip()) for line, c in padded]
                return [*rows[:top], *moved, *rows[top + 1 + size :]]
    return rows


def _dissect(rows: list[Row], spaced: bool) -> _Table:
    """Find the rows of distances among titles and notes, and then their names."""
    start, stop = _numeric_span(rows)
    if _is_numeric_header(rows[start:stop]):
        start += 1
    above = rows[start - 1].cells if start else []
    # In a triangle without its diagonal, the first or the last row is a name alone.
    if start > 1 and len(above) == 1 and above[0] in rows[start - 2].cells[:2]:
        start, above = start - 1, rows[start - 2].cells
    if stop < len(rows) and rows[stop].cells == above[-1:]:
        stop += 1

    body = rows[start:stop]
    names = [row.first for row in body]
    if _are_names(names, above, max(row.width for row in body)):
        body = [Row(row.line, row.rest) for row in body]
    else:
        names = []
    if spaced and len(above) == 1:
        above = _split_header(above[0], names, len(body))
    if len(above) < 2:
        return _Table(body, names, [], "".join(above))
    has_corner = len(above) > len(body) or not above[0]
    header = above[1:] if has_corner else [above[0].removeprefix("# "), *above[1:]]
    return _Table(body, names, header)


def _numeric_span(rows: list[Row]) -> tuple[int, int]:
    """Where the rows that hold distances start and stop."""
    numeric = [_holds_distances(row) for row in rows]
    if not any(numeric):
        raise ValueError("It holds no rows of numbers; separate the cells with commas.")
    start, stop = numeric.index(True), len(rows) - numeric[::-1].index(True)
    for i in range(start, stop):
        # A wider row of words is the header, so what came before was a title with a number in it.
        if i > start and not numeric[i] and rows[i].width > rows[start].width:
            start = numeric.index(True, i)
    return start, stop


def _holds_distances(row: Row) -> bool:
    """Whether most cells after the first are numbers. The first few decide."""
    cells = [cell.strip() for cell in row.rest.lstrip("\t ").split("\t", 8)[:8]]
    if row.text.startswith("# "):  # A comment of NumPy's.
        return False
    filled = [cell for cell in cells if cell not in MISSING]
    if not filled and any(cells):
        return True
    return 2 * sum(map(is_number, filled or [row.first])) >= len(filled or [row.first])


def _is_numeric_header(rows: list[Row]) -> bool:
    """Whether the first of these rows names the columns with numbers."""
    top, names = rows[0].cells, [row.first for row in rows[1:]]
    if not names:
        return False
    beside_corner = sorted(top[1:]) == sorted(names)
    beside_corner = beside_corner and not is_number(top[0]) and not _has_blank_diagonal(rows)
    without_corner = len(top) > 1 and sorted(top) == sorted(names)
    one_row_too_many = len(top) == len(names) and all(row.width == len(top) for row in rows)
    printed_by_r = len(top) > 1 and top[1:] == names[:-1] and rows[1].width == 2
    return beside_corner or without_corner or one_row_too_many or printed_by_r


def _has_blank_diagonal(rows: list[Row]) -> bool:
    """Whether this is a square without names, whose first row would pass for its header."""
    top = rows[0].cells[1:]
    if all(map(str.isdecimal, top)) and all(int(b) == int(a) + 1 for a, b in pairwise(top)):
        return False  # The numbers with which pandas and R label.
    diagonal = ("".join(row.cells[i : i + 1]) for i, row in enumerate(rows))
    return all(cell in MISSING for cell in diagonal) and rows[-1].width >= len(top)


def _are_names(column: list[str], header: list[str], widest: int) -> bool:
    """Whether the first column holds names: words, the header's cells or one column too many."""
    words = any(cell not in MISSING and not is_number(cell) for cell in column)
    surplus = widest == len(column) + 1 and len(set(column)) == len(column)
    return words or surplus or header[1:] == column


def _split_header(text: str, names: list[str], size: int) -> list[str]:
    """The names in a line where blanks separate them, and may stand within them too."""
    for known in (names, names[:-1]):  # R's print(dist) has no column for the last point.
        if known and f" {text}".endswith(ending := " " + " ".join(known)):
            return [f" {text}".removesuffix(ending).strip(), *known]
    words = text.removeprefix("# ").split()
    if names:  # In any order, with the longest first where one begins with another.
        either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        words = re.findall(rf"(?<!\S)(?:{either})(?!\S)", text)
    return words if len(words) == size else [text]


def _placed(table: _Table, decimal: str | None) -> np.ndarray:
    """The rows' numbers in a square, with NaN where there are none."""
    body, names, header, _ = table
    size, lengths = len(body), [row.width if row.text else 0 for row in body]
    if max(lengths) > size:
        if names and len(others := set(header) - set(names)) == 1:
            raise ValueError(f"The column {others.pop()!r} has no row; the matrix must be square.")
        raise ValueError(
            f"Line {body[np.argmax(lengths)].line} has {max(lengths)} distances but there are "
            f"{size} rows; the matrix must be square."
        )
    require_memory(10.0 * size**2, f"Distances among {size:,} points", "Is it a square matrix?")
    upper = lengths in (list(range(size, 0, -1)), list(range(size - 1, -1, -1)))
    upper &= header == names or sorted(header) != sorted(names)  # Or the columns are reordered.
    matrix = np.full((size, size), np.nan)
    texts = [row.text for row in body]
    for i, values in enumerate(parse_numbers(texts, lambda i, _: body[i].line, decimal)):
        start = size - len(values) if upper else 0
        matrix[i, start : start + len(values)] = values
    return matrix


def _labelled(matrix: np.ndarray, table: _Table) -> tuple[np.ndarray, list[str]]:
    """The matrix with a row for each point and its columns in the same order, and their names."""
    _, names, header, above = table
    if names and header != names and np.isnan(matrix[0, 1:]).all():
        # A lower triangle without its diagonal may have no row for the first point.
        first = header[0] if header[1:] == names[:-1] and header else above
        if first and np.median(matrix.diagonal()) > 1e-6 * np.nanmax(matrix):
            return np.pad(matrix, [(1, 0), (0, 1)], constant_values=np.nan), [first, *names]
    if header and len(header) != len(matrix):
        raise ValueError(f"Its header has {len(header)} names but there are {len(matrix)} rows.")
    if header and names and header != names:
        matrix = matrix[:, _column_order(header, names)]
    return matrix, names or header


def _column_order(header: list[str], names: list[str]) -> list[int]:
    """For each row, the column of the same name."""
    columns, wanted = (
        ["".join(filter(str.isalnum, n.casefold())) for n in x] for x in (header, names)
    )
    if columns == wanted or not set(columns) & set(wanted):
        return list(range(len(names)))
    for name, key in zip(names, wanted, strict=True):
        if columns.count(key) != 1 or wanted.count(key) != 1:
            raise ValueError(f"{name!r} must name exactly one row and one column.")
    return [columns.index(key) for key in wanted]


def _checked(matrix: np.ndarray, names: list[str]) -> np.ndarray:
    """Mirror a lone triangle, and refuse any other gap or a negative entry."""
    lower, gaps = np.tri(len(matrix), k=-1, dtype=bool), np.isnan(matrix)
    if gaps.all(where=lower) or gaps.all(where=lower.T):
        matrix = np.where(gaps, matrix.T, matrix)
    np.fill_diagonal(matrix, np.where(np.isnan(matrix.diagonal()), 0, matrix.diagonal()))
    largest = matrix.max(where=matrix < np.inf, initial=0)
    if not matrix.min() >= 0:
        # What rounding leaves of 1 − cos in float32, or of any difference in float64.
        rounding = max(1e-6 * min(largest, 1), 1e-14 * largest, 1e-15)
        if (bad := ~(matrix >= -rounding)).any():
            i, j = first_index(bad)
            fault = "missing" if np.isnan(matrix[i, j]) else f"{matrix[i, j]:g}"
            raise ValueError(
                f"The distance from {names[i]!r} to {names[j]!r} is {fault}; it must be 0 or more."
            )
        np.maximum(matrix, 0, out=matrix)
    worst = int(matrix.diagonal().argmax())
    if matrix[worst, worst] > 1e-3 * largest:
        raise ValueError(
            f"The distance from {names[worst]!r} to itself is {matrix[worst, worst]:g}, not 0. "
            "A row or the diagonal may be missing; label the rows and columns."
        )
    filled = matrix != 0
    below, above = (filled & lower).any(), (filled & lower.T).any()
    if below != above:
        raise ValueError(
            f"Every distance {'above' if below else 'below'} the diagonal is 0, so this looks like "
            "a triangle padded with zeros. Leave those cells empty, or save D + D.T. If one "
            "direction really is free, pass the matrix as an array."
        )
    return matrix
