"""Certified distances between the states of a decision process, and their geometry."""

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
from hodojax.files.models import load, save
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
from hodojax.learning.qlearning import QLearner, goal_q_learning, q_learning
from hodojax.learning.recovery import RecoveredModel, recover_model
from hodojax.learning.results import LearnedCosts, LearnedValues
from hodojax.model import envs
from hodojax.model.mdp import MDP
from hodojax.model.transitions import Transitions
from hodojax.planning.discounted import Values, value_iteration
from hodojax.planning.evaluation import PolicyCosts, PolicyValues, policy_costs, policy_values
from hodojax.planning.goals import HittingCosts
from hodojax.planning.hitting import goal_q_values, hitting_costs

__version__ = "0.1.0"

__all__ = [
    "MDP",
    "Aggregation",
    "Asymmetry",
    "ConvergenceError",
    "Embedding",
    "HittingCosts",
    "LearnedCosts",
    "LearnedValues",
    "Metric",
    "PolicyCosts",
    "PolicyValues",
    "QLearner",
    "RecoveredModel",
    "SampledMetric",
    "Score",
    "Spectrum",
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
    "hitting_costs",
    "largest_component",
    "lift",
    "load",
    "load_distances",
    "load_transitions",
    "minigrid_state",
    "policy_costs",
    "policy_values",
    "q_learning",
    "quotient",
    "recover_model",
    "sampled_bisimulation_metric",
    "save",
    "schoenberg",
    "score",
    "sweep",
    "triangle_violations",
    "value_iteration",
]
