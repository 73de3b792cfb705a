"""How a result reports that it cannot be trusted."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from hodojax.core.arrays import as_host_array, is_traced

T = TypeVar("T")

LOOSEST_DEFAULT = 1e-3
"""With `tol=None`, a result fails only if its bound exceeds this share of its scale."""

USE_FLOAT64 = "use float64 (jax.config.update('jax_enable_x64', True) before building the input)"


class ConvergenceError(RuntimeError):
    """A solver could not prove the accuracy that was asked of it."""


def spoil_unless(ok: jax.Array, tree: T) -> T:
    """Where `ok` is false, floats become NaN, integers -1 and flags false.

    Nothing can raise under a JAX transformation, so this is how a failure reaches whatever is
    computed from the result.
    """

    def spoil(leaf: jax.Array) -> jax.Array:
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            # A product, so that derivatives are spoiled too.
            return leaf * jnp.where(ok, 1, jnp.nan).astype(leaf.dtype)
        return leaf & ok if leaf.dtype == bool else jnp.where(ok, leaf, -1)

    return jax.tree.map(spoil, tree)


def failed(ok: jax.Array) -> bool:
    """Whether `ok` is known to be false, so that raising is both possible and due."""
    return not is_traced(ok) and not bool(ok)


def check_scalar(value: Any, name: str, low: float, high: float, ends: str = "[]") -> None:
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


def check_count(value: Any, name: str, least: int = 1) -> None:
    """Refuse anything but a concrete whole number of at least `least`."""
    if is_traced(value) or isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ValueError(f"{name} must be a whole number that is known at trace time; got {value}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
