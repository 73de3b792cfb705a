"""What a model may say about its states. No solver reads it."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from hodojax._runtime.arrays import as_array, as_host_array, to_device
from hodojax._runtime.checks import check_instance, check_shape
from hodojax.model import checks

NOTES = "positions", "initial", "labels", "state_names"


def checked_notes(given: Mapping[str, Any], num_states: int, dtype: np.dtype) -> dict[str, Any]:
    """The `NOTES` among some attributes, checked and on the device."""
    positions, initial, labels, names = (given.get(name) for name in NOTES)
    if positions is not None:
        positions = as_host_array(positions, "positions")
        check_shape(positions, "positions", (num_states, 2))
        on_grid = jnp.issubdtype(positions.dtype, jnp.integer)
        positions = to_device(positions, np.int32 if on_grid else dtype)
    if initial is not None:
        initial = as_host_array(initial, "initial")
        check_shape(initial, "initial", (num_states,))
        checks.check_distribution(initial, "The initial probabilities", ())
        initial = to_device(initial, dtype)
    if names is not None:
        check_instance(names, "state_names", Iterable)
        names = tuple(map(str, np.ravel(names) if isinstance(names, np.ndarray) else names))
        check_shape(names, "state_names", (num_states,))
    labels = {} if labels is None else labels
    check_instance(labels, "labels", Mapping)
    masks = {}
    for name, value in labels.items():
        check_instance(name, "A label's name", str)
        mask = as_array(value, f"The label {name!r}")
        if mask.dtype != bool or mask.shape != (num_states,):
            raise ValueError(
                f"The label {name!r} must be a boolean mask [{num_states}]; got {mask.dtype} of "
                f"shape {mask.shape}."
            )
        masks[str(name)] = to_device(mask, bool)
    labels = dict(sorted(masks.items()))  # As JAX would.
    return {"positions": positions, "initial": initial, "labels": labels, "state_names": names}
