"""Progress on standard error, and findings on standard output."""

import contextlib
import hashlib
import json
import math
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.text import Text

Line = tuple[str, str]
"""A heading and what there is to say under it."""


@contextlib.contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    """A function that announces each stage: with a spinner on a terminal, else line by line."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda stage: console.print(Text(f"{stage}..."), soft_wrap=True)
        return
    with console.status("") as status:
        yield lambda stage: status.update(Text(stage))


def prepare_folder(out: Path) -> None:
    """Fail now, and not after the work, if results cannot be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise ValueError(
            f"Cannot write in {out} ({error.strerror}); choose another --out."
        ) from error


def digest(*arguments: Any) -> str:
    """Part of a name that follows the arguments, so that one folder can resume several runs."""
    return hashlib.sha256(repr(arguments).encode()).hexdigest()[:8]


def device_name() -> str:
    """The kind of device that work runs on."""
    return str(jax.local_devices()[0].device_kind)


def report(facts: dict[str, Any], lines: Sequence[Line], as_json: bool) -> None:
    """Print the facts for a script, or the lines and the facts' `files` for a person."""
    if as_json:
        print(json.dumps(plain(facts), indent=2))
        return
    lines = [*lines, ("Wrote", ", ".join(map(str, facts["files"].values())))]
    indent = " " * (2 + max(len(heading) for heading, _ in lines))
    breaks: Any = {"break_long_words": False, "break_on_hyphens": False}
    for heading, text in lines:
        lead = heading.ljust(len(indent))
        print(textwrap.fill(text, 100, initial_indent=lead, subsequent_indent=indent, **breaks))


def plain(value: Any) -> Any:
    """Values as JSON holds them; a number that is not finite becomes null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def counted(count: int, noun: str) -> str:
    """Such as '1 state' or '3,232 states'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: Any) -> str:
    """A share to three figures."""
    return f"{100 * float(share):.3g}%"
