"""The mazes that benchmarks run on: published ones if they are at hand, else generated ones."""

from pathlib import Path

import hodojax as hj

_LOOKALIKES = {"room-64-64-8": (8, 7), "room-32-32-4": (8, 3)}


def maze(name: str, folder: Path | None, slip: float) -> tuple[hj.MDP, str]:
    """The model, and a description of it."""
    if folder:
        mdp = hj.load(folder / f"{name}.map", slip=slip)
    else:
        mdp, name = hj.envs.rooms(*_LOOKALIKES[name], slip=slip), f"rooms{_LOOKALIKES[name]}"
    return mdp, f"{name}, {mdp.num_states:,} states, slip {slip:g}"
