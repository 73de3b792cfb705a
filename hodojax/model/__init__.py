"""The `MDP` pytree, its checks and its expectation operator."""

from hodojax.model import envs

__all__ = ["envs"]
