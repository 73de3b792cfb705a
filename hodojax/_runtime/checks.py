"""Checks at the door. Types and shapes are always checked, and values when they are concrete."""

import operator
from collections.abc import Callable, Collection
from types import UnionType
from typing import TypeVar, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np

from hodojax._runtime.arrays import AnyArray, Numbers, as_host_array, first_index, is_traced

T = TypeVar("T")
Axes = tuple[str, ...] | Callable[..., str]
"""The names of an array's axes, or a function that names a position in it."""


def check_scalar(value: object, name: str, low: float, high: float, ends: str = "[]") -> None:
    """Refuse a concrete value outside an interval, whose `ends` are brackets or parentheses."""
    array = as_host_array(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not shape {array.shape}; use jax.vmap.")
    if is_traced(array):
        return
    above = array >= low if ends[0] == "[" else array > low
    below = array <= high if ends[1] == "]" else array < high
    if not (above and below):
        raise ValueError(f"{name} must lie in {ends[0]}{low:g}, {high:g}{ends[1]}; got {array}.")


def check_count(value: object, name: str, least: int = 1) -> None:
    """Refuse anything but a concrete whole number of at least `least`."""
    try:
        count = operator.index(value)  # type: ignore[arg-type]
    except TypeError:  # Tracers raise one too.
        count = None
    if count is None or isinstance(value, bool):
        raise ValueError(f"{name} must be a whole number that is known at trace time; got {value}.")
    if count < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")


def count_or(value: int | None, name: str, default: T) -> int | T:
    """A count that the user may leave out."""
    if value is None:
        return default
    check_count(value, name)
    return int(value)


def check_flag(value: object, name: str) -> bool:
    """A switch as a bool. Python would take any word, even "no", as true."""
    if is_traced(value) or np.ndim(np.asarray(value, object)) or value not in (True, False, None):
        raise ValueError(f"{name} must be True or False, and known at trace time; got {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    """Refuse anything but one of some words."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_instance(value: object, name: str, kind: type | UnionType) -> None:
    """Refuse an object of another class."""
    if not isinstance(value, kind):
        kinds = [kind] if isinstance(kind, type) else get_args(kind)
        wanted = " or ".join(option.__name__ for option in kinds)
        raise TypeError(f"{name} must be of type {wanted}; got {type(value).__name__}.")


def check_key(key: object) -> None:
    """Refuse anything but one random key, typed or raw."""
    if isinstance(key, jax.Array | np.ndarray):
        typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        if key.ndim == 0 if typed else key.dtype == np.uint32 and key.ndim == 1:
            return
    raise TypeError(f"key must be one random key, such as jax.random.key(0); got {key!r}.")


def check_shape(array: Numbers | None, name: str, shape: tuple[int | None, ...]) -> None:
    """An optional array must have this shape, in which None is any length."""
    if array is not None:
        found = jax.ShapeDtypeStruct(np.shape(array), bool)
        try:
            chex.assert_shape(found, shape)
        except AssertionError:
            wanted = str(shape).replace("None", "n")
            raise ValueError(f"{name} must have shape {wanted}; got {found.shape}.") from None


def place(index: tuple[int, ...], axes: Axes = ("state", "action")) -> str:
    """Name a position in words, such as 'state 3, action 1'."""
    if callable(axes):
        return axes(*index)
    return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))


def refuse(bad: AnyArray, values: AnyArray, message: str, axes: Axes = ("state", "action")) -> None:
    """Raise `message`, with {place} and {value} filled in, if a concrete entry is bad."""
    if not is_traced(bad) and bad.any():
        index = first_index(bad)
        raise ValueError(message.format(place=place(index, axes), value=f"{values[index]:.7g}"))


def check_indices(indices: AnyArray, name: str, low: int, high: int, axes: Axes) -> None:
    """Entries must be whole numbers from `low` to `high`, inclusive."""
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"Each {name} must be an integer; got {indices.dtype}.")
    message = f"The {name} at {{place}} is {{value}}, out of range; it must be {low} to {high}."
    refuse((indices < low) | (indices > high), indices, message, axes)
