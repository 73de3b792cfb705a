"""A trained ψ, and how it is saved and loaded."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, ScalarLike

from hodojax._runtime.arrays import AnyArray, Numbers, as_array
from hodojax._runtime.checkpoints import About, Checkpoints, Saved, fill, named_arrays
from hodojax._runtime.checks import check_instance
from hodojax._runtime.failure import nan_unless
from hodojax._runtime.memory import block_size, require_memory
from hodojax._runtime.results import describe, result
from hodojax._runtime.storage import PathLike
from hodojax.neural.prototypes import PrototypePsi
from hodojax.neural.psi import PaperPsi, Psi, in_blocks
from hodojax.neural.recipes import RECIPES


class History(NamedTuple):
    """Figures at intervals during training. Errors are in the units of the distance.

    Attributes:
        bellman_error: the root of the loss with ψ as its own target, on held-out transitions.
            The optimal coupling has none, since single samples cannot measure it.
        mean_error, max_error: against `reference`; NaN without one. The optimal coupling has
            distances only at the end.
    """

    steps: Int[Array, "records"]
    loss: Float[Array, "records"]
    bellman_error: Float[Array, "records"]
    mean_error: Float[Array, "records"]
    max_error: Float[Array, "records"]

    def __repr__(self) -> str:
        return describe(self)


@result
class TrainedPsi:
    """A learned distance. It has no error bound.

    Attributes:
        stable: false if training diverged, which makes every distance NaN. It does not say
            that they are accurate; `history` has the errors.
    """

    history: History
    stable: Bool[Array, ""]
    _state: nnx.State
    _graph: nnx.GraphDef[Psi] = jax.tree.static()
    _about: tuple[tuple[str, object], ...] = jax.tree.static()

    @property
    def network(self) -> Psi:
        """A copy of the module."""
        return nnx.merge(self._graph, self._state, copy=True)

    @property
    def coupling(self) -> str:
        """How next states were coupled: "optimal" or "independent"."""
        return "optimal" if "prototypes" in dict(self._about) else "independent"

    def pairwise(self, x: Numbers, y: Numbers | None = None) -> Float[Array, "n m"]:
        """The distances between observations x and y, or among x. It works in blocks."""
        rows, shape = as_array(x, "x"), self.network.shape
        columns = rows if y is None else as_array(y, "y")
        if not all(
            given.ndim and given.size and given.shape[1:] == shape for given in (rows, columns)
        ):
            raise ValueError(
                f"Observations must have shape {('n', *shape)}; got {rows.shape}, {columns.shape}."
            )
        size = 8.0 * len(rows) * len(columns)
        require_memory(size, "These distances", "Pass fewer observations.")
        return _pairwise(self._graph, self._state, self.stable, rows, columns)

    def __repr__(self) -> str:
        shown = *self._about[:3], ("coupling", self.coupling)
        return f"TrainedPsi({', '.join(f'{k}={v}' for k, v in shown)})"


def save_psi(path: PathLike, trained: TrainedPsi) -> None:
    """Write a trained ψ to a folder that `load_psi` reads.

    It replaces what `save_psi` wrote there, and never the checkpoint of a run of `train_psi`.
    """
    if not isinstance(trained, TrainedPsi) or trained.stable.shape or not trained.stable:
        raise ValueError("save_psi takes a path and then one stable result of train_psi.")
    store = Checkpoints(path, "psi")
    arrays = named_arrays({"network": trained._state, "history": trained.history})
    with store.writing():
        saved = store.load()
        if saved is None or saved.about["run"] is None:
            store.save(dict(trained._about) | {"run": None}, arrays)
        elif not all(np.array_equal(saved.arrays.get(k, ()), x, True) for k, x in arrays.items()):
            raise ValueError(
                f"{path} holds the checkpoint of a run, which saving would delete. Choose another "
                "folder."
            )


def load_psi(path: PathLike, *, encoder: nnx.Module | None = None) -> TrainedPsi:
    """What `save_psi` or `train_psi` saved. A ψ with an `encoder` needs one of the same form.

    It changes nothing in the folder, which a run may still be training into.
    """
    saved = Checkpoints(path, "psi").require()
    about = {k: v for k, v in saved.about.items() if k not in ("format", "version")}
    about["shape"] = tuple(about["shape"])
    if about["encoder"] != (encoder is not None):
        raise ValueError(
            f"It was trained with{'' if about['encoder'] else 'out'} encoder=; load it alike."
        )
    if about.get("prototypes") == 0:
        raise ValueError(
            f"The run in {path} is unfinished, and the optimal coupling has distances only at its "
            "end. Wait for it, or resume it with the same call of train_psi."
        )
    sample = np.zeros((2, *about["shape"]), about["dtype"])
    graph, state = nnx.split(build(about, sample, 1.0, encoder, jax.random.key(0)))
    network = fill({"network": state}, saved.arrays)["network"]
    return TrainedPsi(saved_history(saved), jnp.bool(True), network, graph, tuple(about.items()))


def saved_history(saved: Saved) -> History:
    return History(*(jnp.asarray(saved.arrays[f"history-{name}"]) for name in History._fields))


def build(
    about: About, sample: AnyArray, scale: ScalarLike, encoder: nnx.Module | None, key: PRNGKeyArray
) -> Psi:
    """A new network of the kind that `about` describes."""
    recipe, episodic, rngs = RECIPES[about["config"]], about["episodic"], nnx.Rngs(key)
    if encoder is not None:
        check_instance(encoder, "encoder", nnx.Module)
        if recipe.hidden:
            raise ValueError("The paper's network has no encoder; pass features as observations.")
        encoder = nnx.clone(encoder)
        encoder.eval()
    if recipe.hidden:
        return PaperPsi(sample, recipe.hidden, rescale=recipe.rescale, episodic=episodic, rngs=rngs)
    shared: dict = {"rngs": rngs, "scale": scale, "encoder": encoder, "episodic": episodic}
    if "prototypes" in about:
        return PrototypePsi(sample, about["num_actions"], about["prototypes"], **shared)
    return Psi(sample, about["num_actions"], **shared)


def pairwise(psi: Psi, x: Array, y: Array) -> Float[Array, "n m"]:
    """`psi(x, y)`, without holding anything for all pairs but the result."""
    ours, theirs = in_blocks(psi.codes, x), in_blocks(psi.codes, y)
    block = block_size(4 * theirs.size, len(x))
    return jax.lax.map(lambda one: psi.distance(one[None], theirs)[0], ours, batch_size=block)


@partial(jax.jit, static_argnums=0)
def _pairwise(graph: nnx.GraphDef, state: nnx.State, stable: Array, x: Array, y: Array) -> Array:
    return nan_unless(stable, pairwise(nnx.merge(graph, state), x, y))
