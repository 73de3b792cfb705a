"""Versioned `.npz` archives."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hodojax._runtime.storage import PathLike, atomic_set, check_version, header


def write_archive(path: PathLike, kind: str, arrays: Mapping[str, Any]) -> None:
    """Save the arrays that are not None, with the format's name and version."""
    stored: dict[str, Any] = {k: np.asarray(v) for k, v in arrays.items() if v is not None}
    stored |= header(kind)
    folder, name = Path(path).parent, Path(path).name
    with atomic_set(folder, [name]) as draft, (draft / name).open("wb") as file:
        np.savez(file, **stored)


def read_archive(path: PathLike) -> tuple[str | None, dict[str, np.ndarray]]:
    """The kind of archive, or None if hodojax did not write it, and its arrays."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
            raise ValueError(f"It is not a whole .npz file ({error}); save it again.") from error
        except ValueError as error:
            raise ValueError(
                f"It must hold whole, plain arrays of numbers, with no pickled objects ({error})."
            ) from error
    prefix, _, kind = str(arrays.get("format")).partition(".")
    if prefix != "hodojax":
        return None, arrays
    check_version(kind, arrays.pop("version", None))
    del arrays["format"]
    return kind, arrays
