"""Findings in words: lines under headings, and the phrases for counts, shares and lists."""

import textwrap
from collections.abc import Collection, Sequence
from itertools import islice
from typing import SupportsFloat

Line = tuple[str, str]
"""A heading and what there is to say under it."""


def in_words(lines: Sequence[Line]) -> str:
    """Each text beside its heading, wrapped to 100 columns."""
    indent = " " * (2 + max(len(heading) for heading, _ in lines))
    wrapper = textwrap.TextWrapper(100, "", indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(heading.ljust(len(indent)) + text) for heading, text in lines)


def counted(count: int, noun: str) -> str:
    """Such as '1 state' or '3,232 states'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: SupportsFloat) -> str:
    """A share to three figures."""
    return f"{100 * float(share):.3g}%"


def listed(items: Collection[object], most: int) -> str:
    """The first few, and dots if there are more."""
    return ", ".join(map(str, islice(items, most))) + ", ..." * (len(items) > most)
