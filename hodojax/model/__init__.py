"""The `MDP` pytree, its checks and its expectation operator."""
