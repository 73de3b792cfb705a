"""Judging anyone's distances against exact ones.

- `score`: the public function and its result, which join the rest.
- `measures`: correlations and errors over the pairs of states.
- `networks`: the predictions of a user's function, in batches.
- `greedy`: how an agent fares that takes the action a of least c(s, a) + γ E[predicted(s′)].
- `diagnosis`: which kind of distance the predictions are nearest to.
"""
