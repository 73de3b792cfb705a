"""The result of every job: facts, words, arrays and pictures, which it shows and saves."""

import base64
import dataclasses
import html
import io
import json
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat

import jax
import numpy as np

from hodojax._runtime.archive import write_archive
from hodojax._runtime.checks import check_instance
from hodojax._runtime.storage import PATH, PathLike, atomic_set, remove_stale
from hodojax.geometry.shape import Distances, Shape

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Line = tuple[str, str]
"""A heading and what there is to say under it."""

Facts = dict[str, Any]
"""What `--json` prints."""


class Output(NamedTuple):
    """How a job is drawn and saved. Nothing is drawn until it is asked for."""

    format: str
    files: Mapping[str, str]  # The name for each role, the numbers first. Its suffix is its type.
    draw: Callable[[], "Figure"] | None = None
    explored: tuple[Distances, Shape] | None = None
    kept: Mapping[str, Path | None] = {}  # The folders in which the run was kept as it went.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What a job found. `print` gives it in words, and a notebook adds the figure and explorer.

    Attributes:
        facts: what the command prints with `--json`. A number that is not finite is None.
        lines: the words, as pairs of a heading and its text.
        arrays: the numbers that `save` writes; docs/formats.md describes them.
        result: what the job's main method returned, which each job's own description names.
    """

    title: str
    facts: Facts
    lines: Sequence[Line]
    arrays: dict[str, Any]
    result: Any
    _output: Output

    def __post_init__(self) -> None:
        arrays = {k: np.asarray(v) for k, v in self.arrays.items() if v is not None}
        vars(self).update(facts=_plain(self.facts), arrays=arrays)

    def figure(self) -> "Figure | None":
        """A new Matplotlib figure. `bench` has none."""
        return self._output.draw() if self._output.draw else None

    def explorer(self) -> str | None:
        """An HTML page that opens offline. `analyze`, `learn` and `bisim` have one."""
        if self._output.explored is None:
            return None
        from hodojax.pictures.explorer import explorer_page  # It loads Plotly.

        return explorer_page(self.title, self.lines, *self._output.explored)

    def save(self, folder: PathLike) -> dict[str, Path]:
        """Write the command's files, and return their paths by role.

        They replace those of an earlier run only once all are written, and never lie beside them.
        """
        check_instance(folder, "folder", PATH)
        names = self._output.files
        optional = {"figure": self._output.draw, "explorer": self._output.explored}
        with atomic_set(folder, [*names.values()]) as draft:
            names = {role: name for role, name in names.items() if optional.get(role, True)}
            for name in names.values():
                self._write(draft / name)
        kept = {role: path for role, path in self._output.kept.items() if path}
        for path in kept.values():
            remove_stale(path)
        return kept | {role: Path(folder, name) for role, name in names.items()}

    def __str__(self) -> str:
        return in_words(self.lines)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.title!r})"

    def _repr_html_(self) -> str:
        parts = [f"<pre>{html.escape(str(self))}</pre>"]
        if png := self._png():
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            parts.append(f'<img alt="{html.escape(self.title)}" src="{source}">')
        if page := self.explorer():  # The sandbox keeps its script away from the notebook.
            frame = (
                'title="Explorer" sandbox="allow-scripts allow-downloads" width="100%" height="720"'
            )
            parts.append(f'<iframe {frame} srcdoc="{html.escape(page)}"></iframe>')
        return "\n".join(parts)

    def _png(self) -> bytes:
        image = io.BytesIO()
        if figure := self.figure():
            figure.savefig(image, format="png", dpi=110)
        return image.getvalue()

    def _write(self, path: Path) -> None:
        match path.suffix:
            case ".npz":
                write_archive(path, self._output.format, self.arrays)
            case ".json":
                path.write_text(json.dumps(self.facts, indent=2), "utf-8")
            case ".png":
                path.write_bytes(self._png())
            case ".html":
                path.write_text(self.explorer() or "", "utf-8")
            case ".csv":
                import pandas  # type: ignore[import-untyped]

                pandas.DataFrame(self.arrays).to_csv(path, index=False)


def in_words(lines: Sequence[Line]) -> str:
    """Each text beside its heading, wrapped to 100 columns."""
    indent = " " * (2 + max(len(heading) for heading, _ in lines))
    wrapper = textwrap.TextWrapper(100, "", indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(heading.ljust(len(indent)) + text) for heading, text in lines)


def _plain(value: object) -> object:
    """Values as JSON holds them; a number that is not finite becomes None."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def device_name() -> str:
    """The kind of device that work runs on."""
    return str(jax.local_devices()[0].device_kind)


def counted(count: int, noun: str) -> str:
    """Such as '1 state' or '3,232 states'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: SupportsFloat) -> str:
    """A share to three figures."""
    return f"{100 * float(share):.3g}%"
