"""Reading one sparse row for each action of each state."""

from functools import partial
from typing import Any

import jax
import numpy as np

from hodojax._runtime import tuning
from hodojax._runtime.arrays import (
    AnyArray,
    Numbers,
    as_host_array,
    float_dtype,
    is_traced,
    namespace,
    to_device,
)
from hodojax._runtime.checks import check_indices, check_shape, refuse
from hodojax._runtime.memory import require_memory
from hodojax.model import checks
from hodojax.model.choices import MOST_ENTRIES, Choices, owners
from hodojax.model.packing import Sparse
from hodojax.model.rows import ARRAYS, Rows, Sizes, Tally, checked_table


def sparse_rows(
    successors: Numbers, probabilities: Numbers, first_choice: Numbers, first_entry: Numbers
) -> tuple[Any, np.ndarray]:
    """The first two arguments of `MDP.from_sparse`, from the arrays of `Choices`."""
    from scipy.sparse import csr_array

    weights, targets, entries, first = map(
        np.asarray, (probabilities, successors, first_entry, first_choice)
    )
    for begin, count in ((first, entries.size - 1), (entries, targets.size)):
        whole = begin.ndim == 1 and begin.size and begin.dtype.kind == targets.dtype.kind == "i"
        if not whole or begin[0] or begin[-1] != count or (np.diff(begin) < 0).any():
            raise ValueError("The rows do not fit together; save the model again.")
    shape = len(entries) - 1, len(first) - 1
    return csr_array((weights, targets, entries), shape), owners(first, shape[0])


def check_size(num_states: int) -> None:
    """Refuse a number of states before anything is allocated for them."""
    require_memory(100.0 * num_states, f"A model of {num_states:,} states", "Is that number right?")


def table_bytes(states: AnyArray, choices: AnyArray, entries: AnyArray) -> AnyArray:
    """About what rows take in float64, with what a solver keeps for each state."""
    return 128.0 * states + 24.0 * choices + 12.0 * entries


def read_sparse(
    P: Sparse, choice_states: Numbers, rewards: Numbers | None, costs: Numbers | None
) -> Rows:
    """The arguments of `MDP.from_sparse` as a table where padding is cheap, or as they are."""
    rows = _sorted(P, choice_states, rewards, costs)
    size, choices = rows.num_states, rows.num_states * rows.num_actions
    padded = table_bytes(size, choices, choices * rows.width)
    bare = table_bytes(size, len(rows.costs), len(rows.successors))
    if padded > max(tuning.ALWAYS_PADDED_BYTES, tuning.MOST_PADDING * bare):
        return jax.tree.map(lambda x: to_device(x, x.dtype), rows)
    require_memory(2 * padded, "The model's table", "Use a smaller model.")
    return checked_table(**{name: rows.pad(name) for name in ARRAYS})


def _sorted(
    P: Sparse, choice_states: Numbers, rewards: Numbers | None, costs: Numbers | None
) -> Choices:
    """Checked, and on the host."""
    from scipy import sparse

    matrix, states = _as_csr(P), as_host_array(choice_states, "choice_states")
    count, num_states = matrix.shape
    if is_traced(states):
        raise ValueError("choice_states must be known at trace time, as it decides the shapes.")
    check_shape(states, "choice_states, with a state for each row of P,", (count,))
    states = states if count else states.astype(int)
    check_indices(states, "state", 0, num_states - 1, ("row",))
    given = [_per_row(rewards, "rewards", count), _per_row(costs, "costs", count)]
    dtype = float_dtype(matrix.data, *given)

    # A state with no row gets one that stays put.
    bare = np.flatnonzero(np.bincount(states.astype(np.intp), minlength=num_states) == 0)
    states = np.concatenate([states, bare], dtype=np.int32, casting="unsafe")
    order = np.argsort(states, kind="stable")
    states = states[order]
    matrix = sparse.vstack([matrix, _staying(bare, np.ones(len(bare), bool), num_states)], "csr")
    matrix = matrix[order]
    first_choice = np.searchsorted(states, np.arange(num_states + 1)).astype(np.int32)

    place = partial(checks.place_of, first_choice)

    def sort(values: AnyArray | None, default: int) -> AnyArray | None:
        if values is None:
            return None
        xp = namespace(values)
        return xp.pad(values, (0, len(bare)), constant_values=default)[order]

    rewards, costs = map(sort, given, (0, 1))
    paid, price = checks.payoffs(rewards, costs, (len(order), 1), dtype, place)
    paid, price = (x[:, 0].astype(dtype) for x in (paid, price))
    rows = owners(matrix.indptr, matrix.nnz)
    totals = np.bincount(rows, np.where(matrix.data >= 0, matrix.data, np.nan), len(order))
    faulty = checks.faulty_rows(totals[:, None])
    bad = faulty if is_traced(price) else faulty & (price < np.inf)
    message = "The probabilities at {place} include {value}; each must lie in [0, 1]."
    refuse(bad[rows] & ~(matrix.data >= 0), matrix.data, message, lambda i: place(rows[i]))
    message = "The probabilities at {place} sum to {value}, not 1; normalise them."
    refuse(bad, totals, message, place)
    if faulty.any():  # An unavailable action may have any row.
        matrix.data[faulty[rows]] = 0
        matrix += _staying(states, faulty, num_states)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    first_entry, successors = (x.astype(np.int32) for x in (matrix.indptr, matrix.indices))
    probabilities = checks.keep_support(matrix.data, dtype)
    sizes = Sizes(*map(_tally, (first_choice, first_entry, first_entry[first_choice])))
    return Choices(first_choice, first_entry, successors, probabilities, paid, price, sizes)


def _tally(first: np.ndarray) -> Tally:
    counts = np.bincount(np.diff(first))
    return tuple((int(size), int(counts[size])) for size in np.flatnonzero(counts))


def _as_csr(P: Sparse) -> Any:
    from scipy import sparse

    given = P if sparse.issparse(P) else as_host_array(P, "P")
    if is_traced(given):
        raise ValueError("P must be known at trace time; to trace it, use MDP.from_successors.")
    shape = np.shape(given)  # type: ignore[arg-type]
    if len(shape) != 2 or not shape[1]:
        raise ValueError(f"P must be one sparse matrix [choices, states]; got shape {shape}.")
    check_size(shape[1])
    matrix = sparse.csr_array(given)
    as_host_array(matrix.data, "P")
    matrix.check_format()
    if matrix.nnz + sum(shape) > MOST_ENTRIES:
        raise ValueError(f"P may have at most {MOST_ENTRIES:,} entries, rows and columns in all.")
    return matrix


def _per_row(values: Numbers | None, name: str, count: int) -> AnyArray | None:
    if values is None:
        return None
    array = as_host_array(values, name)
    if array.shape not in ((), (count,)):
        raise ValueError(
            f"{name} has shape {array.shape}; it must be one number, or one for each of P's "
            f"{count:,} rows."
        )
    return namespace(array).broadcast_to(array, (count,))


def _staying(states: np.ndarray, where: np.ndarray, num_states: int) -> Any:
    """A row for each of `states`, which surely leads there if `where` holds and is empty if not."""
    from scipy.sparse import csr_array

    places = np.flatnonzero(where), states[where]
    return csr_array((np.ones(where.sum()), places), (len(states), num_states))
