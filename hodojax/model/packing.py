"""Packing a transition matrix into a successor table."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from hodojax.core.arrays import AnyArray, is_traced
from hodojax.core.failure import check_count
from hodojax.model.checks import refuse

Width = int | Literal["auto"] | None


def pack(matrix: AnyArray, width: Width) -> tuple[AnyArray | None, AnyArray]:
    """(successors, probabilities) for P[s, a, s'], or (None, P) if it stays a matrix."""
    num_states = len(matrix)
    if width is None or (width == "auto" and is_traced(matrix)):
        return None, matrix
    if width != "auto":
        check_count(width, "width")
    used = (matrix != 0).sum(-1)
    if width == "auto":
        width = max(int(used.max()), 1)
        if width > max(4, num_states // 4):  # Past this, a matrix product is as quick.
            return None, matrix
    message = f"The row at {{place}} has {{value}} successors, more than width={width}."
    refuse(used > width, used, message)

    if is_traced(matrix):
        padded = jnp.pad(matrix, [(0, 0), (0, 0), (0, max(width - num_states, 0))])
        probabilities, successors = lax.top_k(padded, width)
        # A row that does not fit is spoiled, and not quietly cut short.
        probabilities = jnp.where((used > width)[..., None], jnp.nan, probabilities)
        return jnp.minimum(successors, num_states - 1), probabilities

    state, action, successor = np.nonzero(matrix)
    slot = np.arange(len(state)) - np.repeat(np.cumsum(used) - used.ravel(), used.ravel())
    table = np.empty((*used.shape, width), np.int32)
    table[...] = np.arange(num_states)[:, None, None]
    weights = np.zeros(table.shape, matrix.dtype)
    table[state, action, slot] = successor
    weights[state, action, slot] = matrix[state, action, successor]
    return table, weights
