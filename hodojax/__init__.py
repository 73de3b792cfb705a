"""Certified distances between the states of a decision process, and their geometry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hodojax.bisimulation.aggregation import Aggregation, aggregate
from hodojax.bisimulation.classes import bisimulation_classes
from hodojax.bisimulation.metric import Metric, bisimulation_metric
from hodojax.bisimulation.quotients import lift, quotient
from hodojax.bisimulation.sampled import SampledMetric, sampled_bisimulation_metric
from hodojax.composition.scoring import Score, score
from hodojax.composition.sweeping import sweep
from hodojax.core.failure import ConvergenceError
from hodojax.files.distances import load_distances
from hodojax.files.gymnasium import from_gymnasium
from hodojax.files.minigrid import from_minigrid, minigrid_state
from hodojax.files.models import load, load_process, save
from hodojax.files.transitions import load_transitions
from hodojax.geometry.distances import (
    Asymmetry,
    TriangleViolations,
    asymmetry,
    largest_component,
    triangle_violations,
)
from hodojax.geometry.embedding import Embedding, embed
from hodojax.geometry.spectrum import Spectrum, schoenberg
from hodojax.hidden.costs import PatternCost, goal_to_goal_costs, pattern_cost, remove_baseline
from hodojax.learning.qlearning import QLearner, goal_q_learning, q_learning
from hodojax.learning.recovery import RecoveredModel, recover_model
from hodojax.learning.results import LearnedCosts, LearnedValues
from hodojax.model import envs
from hodojax.model.mdp import MDP
from hodojax.model.process import HiddenProcess
from hodojax.model.transitions import Transitions
from hodojax.planning.discounted import Values, value_iteration
from hodojax.planning.evaluation import PolicyCosts, PolicyValues, policy_costs, policy_values
from hodojax.planning.goals import HittingCosts
from hodojax.planning.hitting import goal_q_values, hitting_costs

if TYPE_CHECKING:
    from hodojax.composition.fitting_psi import load_psi, save_psi, train_psi
    from hodojax.neural.loss import psi_loss
    from hodojax.neural.psi import Psi
    from hodojax.neural.trained import TrainedPsi

# Flax and Orbax take seconds to import, so the names that need them load on first use.
_ON_FIRST_USE = {
    "Psi": "neural.psi",
    "TrainedPsi": "neural.trained",
    "psi_loss": "neural.loss",
} | dict.fromkeys(("load_psi", "save_psi", "train_psi"), "composition.fitting_psi")


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'hodojax' has no attribute {name!r}")
    return getattr(import_module(f"hodojax.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


__version__ = "0.1.0"

__all__ = [
    "MDP",
    "Aggregation",
    "Asymmetry",
    "ConvergenceError",
    "Embedding",
    "HiddenProcess",
    "HittingCosts",
    "LearnedCosts",
    "LearnedValues",
    "Metric",
    "PatternCost",
    "PolicyCosts",
    "PolicyValues",
    "Psi",
    "QLearner",
    "RecoveredModel",
    "SampledMetric",
    "Score",
    "Spectrum",
    "TrainedPsi",
    "Transitions",
    "TriangleViolations",
    "Values",
    "aggregate",
    "asymmetry",
    "bisimulation_classes",
    "bisimulation_metric",
    "embed",
    "envs",
    "from_gymnasium",
    "from_minigrid",
    "goal_q_learning",
    "goal_q_values",
    "goal_to_goal_costs",
    "hitting_costs",
    "largest_component",
    "lift",
    "load",
    "load_distances",
    "load_process",
    "load_psi",
    "load_transitions",
    "minigrid_state",
    "pattern_cost",
    "policy_costs",
    "policy_values",
    "psi_loss",
    "q_learning",
    "quotient",
    "recover_model",
    "remove_baseline",
    "sampled_bisimulation_metric",
    "save",
    "save_psi",
    "schoenberg",
    "score",
    "sweep",
    "train_psi",
    "triangle_violations",
    "value_iteration",
]
