"""ψ against the exact metric: python -m benchmarks.psi_accuracy [CASE ...]."""

import sys
import time

import jax

import hodojax as hj
from benchmarks import harness
from hodojax.composition.comparing import Trial, with_absorbing_goals

_CORNER = [(14, 14)]
_MODELS = {
    "mirrored": (hj.envs.mirrored_rooms(), 0.99),
    "maze": (hj.envs.with_goals(hj.envs.rooms(3, 5), [(0, 0)]), 0.9),
    "on-policy": (
        with_absorbing_goals(hj.envs.with_goals(hj.envs.rooms(2, 7), _CORNER), _CORNER),
        0.9,
    ),
}
CASES = {
    "mirrored": ("mirrored", "default", 5),
    "maze": ("maze", "default", 1),
    "on-policy": ("on-policy", "default", 1),
    "paper": ("mirrored", "paper-grid", 1),
    "paper-noisy": ("mirrored", "paper-grid-noisy", 1),
}

for case in sys.argv[1:] or CASES:
    model, config, seeds = CASES[case]
    (mdp, gamma), on_policy = _MODELS[model], model == "on-policy"
    harness.heading(f"{model}, {mdp.num_states} states, γ = {gamma}, {config}")
    for seed in range(seeds):
        trial, start = Trial.of(mdp, gamma, on_policy, seed), time.perf_counter()
        psi = hj.train_psi(
            trial.transitions, jax.random.key(seed), gamma, on_policy=on_policy, config=config
        )
        errors = trial.errors(psi.pairwise(trial.observations))
        note = "; ".join(
            f"{name} " + ", ".join(f"{k} {v:.3g}" for k, v in e.items())
            for name, e in errors.items()
        )
        harness.show(f"seed {seed}", f"{time.perf_counter() - start:.0f} s", note)
