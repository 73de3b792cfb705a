"""A trained ψ, and the figures of its training."""

from typing import NamedTuple

import jax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from hodojax._runtime.arrays import Numbers
from hodojax._runtime.results import describe, result
from hodojax.neural.method import Spec
from hodojax.neural.psi import Psi, between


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
    _network: Psi
    _spec: Spec = jax.tree.static()

    @property
    def network(self) -> Psi:
        """A copy of the module."""
        return nnx.clone(self._network)

    @property
    def coupling(self) -> str:
        """How next states were coupled: "optimal" or "independent"."""
        return self._spec.coupling

    def pairwise(self, x: Numbers, y: Numbers | None = None) -> Float[Array, "n m"]:
        """The distances between observations x and y, or among x. It works in blocks."""
        return between(self._network, self.stable, x=x, y=x if y is None else y)

    def __repr__(self) -> str:
        shown = (f"{k}={getattr(self._spec, k)}" for k in ("config", "on_policy", "shape"))
        return f"TrainedPsi({', '.join(shown)}, coupling={self.coupling})"
