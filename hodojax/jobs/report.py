"""The result of every job: facts, words, arrays and pictures, which it shows and saves."""

import base64
import dataclasses
import html
import io
import json
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from hodojax._runtime.archive import write_archive
from hodojax._runtime.checks import check_instance
from hodojax._runtime.storage import PATH, PathLike, atomic_set, digest
from hodojax._runtime.words import Line, in_words
from hodojax.geometry.shape import Shape
from hodojax.pictures.view import Distances

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Facts = dict[str, Any]
"""What `--json` prints."""

_ROLES = {".csv": "table", ".png": "figure", ".html": "explorer"}


class Output(NamedTuple):
    """How a job is drawn and saved. Nothing is drawn until it is asked for."""

    format: str
    files: Sequence[str]  # The numbers come first. A suffix says what a file holds.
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
        vars(self).update(facts=_plain({"device": device_name()} | self.facts), arrays=arrays)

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
        optional = {"figure": self._output.draw, "explorer": self._output.explored}
        names = {_ROLES.get(Path(name).suffix, "results"): name for name in self._output.files}
        with atomic_set(folder, self._output.files) as draft:
            names = {role: name for role, name in names.items() if optional.get(role, True)}
            for name in names.values():
                self._write(draft / name)
        kept = {role: path for role, path in self._output.kept.items() if path}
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
            frame = 'sandbox="allow-scripts allow-downloads" width="100%" height="720"'
            parts.append(f'<iframe title="Explorer" {frame} srcdoc="{html.escape(page)}"></iframe>')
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


def run_folder(out: PathLike | None, name: str, data: object, **settings: object) -> Path | None:
    """Where to keep a run. A digest fills the {} in `name`, so that `out` can resume several."""
    if out is None:
        return None
    check_instance(out, "out", PATH)
    code = digest(json.dumps(_plain(settings), sort_keys=True), *jax.tree.leaves(data))
    folder = Path(out, name.format(code[:10]))
    if not folder.exists() and (old := sorted(Path(out).glob(name.format("?" * 8)))):
        text = f"{old[0]} is of an earlier release. It still loads, but this run cannot resume it"
        warnings.warn(f"{text}, and begins in {folder}.", stacklevel=3)
    return folder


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
