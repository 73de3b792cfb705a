"""The pytrees that hold a model, and the expectation E[v(s′) | s, a] over them.

- `mdp`: the `MDP`. `checks` says what makes one valid, and `packing` turns matrices into tables.
- `choices`: a model as sparse rows. `ragged` holds those that are too uneven to pad, with the
  narrow table that `splitting` makes of them.
- `goals`, `policies`: those arguments as every method takes them.
- `locating`: the state at a point.
- `process`: the `HiddenProcess`. `quantum` says what makes its instruments and states valid.
"""
