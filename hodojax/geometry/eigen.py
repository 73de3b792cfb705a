"""The leading eigenpairs of a symmetric matrix: the largest, not the largest in magnitude."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from hodojax.core.arrays import epsilon
from hodojax.core.loops import iterate

_BLOCKS = 4  # Krylov blocks between restarts.
_RESTARTS = 500

matmul = partial(jnp.matmul, precision="highest")


def leading_factor(matrix: jax.Array, dim: int) -> tuple[jax.Array, jax.Array]:
    """X [n, dim] such that X Xᵀ is the nearest semidefinite matrix of that rank, and success.

    Columns beyond the matrix's positive rank are 0. Each column's largest entry is positive.
    """
    size = len(matrix)
    block = -(-(dim + 4) // 8) * 8
    if size <= 8 * _BLOCKS * block:
        values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
        values, vectors, ok = values[::-1], vectors[:, ::-1], jnp.asarray(True)
    else:
        values, vectors, ok = _block_lanczos(matrix, dim, block)
    noise = 16 * epsilon(matrix.dtype) * abs(values).max()
    values, vectors = values[:dim], vectors[:, :dim]
    kept = values > noise
    sign = jnp.where(vectors.max(0) >= -vectors.min(0), 1, -1)
    factor = vectors * jnp.where(kept, sign * jnp.sqrt(jnp.where(kept, values, 1)), 0)
    return jnp.pad(factor, [(0, 0), (0, dim - factor.shape[1])]), ok & jnp.isfinite(noise)


def _block_lanczos(matrix: jax.Array, dim: int, block: int) -> tuple[jax.Array, ...]:
    """Restarted block Lanczos. Returns descending Ritz values, the leading vectors and success."""
    eps = epsilon(matrix.dtype)

    def restart(state: tuple[jax.Array, ...]) -> tuple[tuple[jax.Array, ...], jax.Array]:
        _, basis, before = state
        images = matmul(matrix, basis)
        for _ in range(_BLOCKS - 1):
            # Householder QR gives fresh orthonormal columns even when the matrix has low rank.
            fresh = jnp.linalg.qr(jnp.hstack([basis, images[:, -block:]]))[0][:, -block:]
            basis, images = jnp.hstack([basis, fresh]), jnp.hstack([images, matmul(matrix, fresh)])
        values, mix = jnp.linalg.eigh(matmul(basis.T, images))
        values, mix = values[::-1], mix[:, : -block - 1 : -1]
        vectors = matmul(basis, mix)
        misfit = matmul(images, mix[:, :dim]) - vectors[:, :dim] * values[:dim]
        residual = jnp.linalg.norm(misfit, axis=0).max() / jnp.maximum(abs(values).max(), eps**2)
        stalled = (residual < 1000 * eps) & (residual >= before)
        return (values, jnp.linalg.qr(vectors)[0], residual), ~(residual > 16 * eps) | stalled

    guess = np.linalg.qr(np.random.default_rng(0).normal(size=(len(matrix), block)))[0]
    start = np.zeros(_BLOCKS * block), guess, np.inf
    state = tuple(jnp.asarray(x, matrix.dtype) for x in start)
    values, vectors, residual = iterate(restart, state, _RESTARTS)[0]
    return values, vectors, residual < eps**0.5
