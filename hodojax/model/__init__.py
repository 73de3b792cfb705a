"""The pytrees that hold a model, and all that depends on how its rows are laid out.

- `mdp`: the `MDP`, which is rows with `notes` on their states. `checks` says what makes it valid.
- `rows`: all that a method may ask of the rows, and the padded layout. `choices` is the other.
- `packing`, `sparse`: from a caller's matrices, or sparse rows, to one of those layouts.
- `goals`, `policies`: those arguments as every method takes them.
- `locating`: the state at a point.
- `process`: the `HiddenProcess`. `quantum` says what makes its instruments and states valid.
"""
