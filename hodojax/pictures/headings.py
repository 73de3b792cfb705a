"""Which way each action points on a map. A model knows only where its actions lead."""

import numpy as np
from jaxtyping import Int

from hodojax.model.mdp import MDP, rows_of

_LONGEST = 1.6
"""In cells. A longer move is a jump or wraps round, and shows no direction."""


def headings(mdp: MDP, cell: float) -> Int[np.ndarray, "states actions"]:
    """Eighths of a turn clockwise from the right, with rows going down; −1 for none.

    An action that moves most states the same way points that way in all of them, even where a wall
    blocks it or it slips. Any other takes the direction of its own mean move.
    """
    places = np.asarray(mdp.positions, float) @ [1j, 1] / cell
    ends = places[np.asarray(rows_of(mdp).table().targets)]
    moves, chances = ends - places[:, None, None], np.asarray(mdp.probabilities)
    own, short = (chances * moves).sum(-1), (chances * moves * (abs(moves) < _LONGEST)).sum(-1)
    usual = short.mean(0)
    shared = abs(usual) > 0.6 * abs(short).mean(0)
    if shared.sum() >= 4:  # What all have in common is a wind.
        usual = usual - usual[shared].mean()
    way = np.where(shared, usual, own)
    return np.where(abs(way) > 1e-3, np.rint(np.angle(way) * 4 / np.pi) % 8, -1).astype(int)
