"""Steps that were taken: holding them, drawing them from a model, and counting a model from them.

- `transitions`: `Transitions`. `simulation` draws new ones, and `episodes` reads other people's.
- `cells`, `counting`: from a recording to a model.
"""
