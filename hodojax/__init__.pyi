from .bisimulation.aggregation import Aggregation, aggregate
from .bisimulation.classes import bisimulation_classes
from .bisimulation.metric import Metric, bisimulation_metric
from .bisimulation.quotients import lift, quotient
from .bisimulation.sampled import SampledMetric, sampled_bisimulation_metric
from .composition.fitting_psi import load_psi, save_psi, train_psi
from .composition.scoring import Score, score
from .composition.sweeping import sweep
from .core.failure import ConvergenceError
from .files.distances import load_distances
from .files.gymnasium import from_gymnasium
from .files.minigrid import from_minigrid, minigrid_state
from .files.models import load, load_process, save
from .files.transitions import load_transitions
from .geometry.distances import (
    Asymmetry,
    TriangleViolations,
    asymmetry,
    largest_component,
    triangle_violations,
)
from .geometry.embedding import Embedding, embed
from .geometry.spectrum import Spectrum, schoenberg
from .hidden.agent import RecurrentAgent, Rollouts
from .hidden.costs import PatternCost, goal_to_goal_costs, pattern_cost, remove_baseline
from .hidden.learning import pattern_q_learning
from .learning.qlearning import QLearner, goal_q_learning, q_learning
from .learning.recovery import RecoveredModel, recover_model
from .learning.results import LearnedCosts, LearnedValues
from .model import envs
from .model.mdp import MDP
from .model.process import HiddenProcess
from .model.transitions import Transitions
from .neural.loss import psi_loss
from .neural.psi import Psi
from .neural.trained import TrainedPsi
from .planning.discounted import Values, value_iteration
from .planning.evaluation import PolicyCosts, PolicyValues, policy_costs, policy_values
from .planning.goals import HittingCosts
from .planning.hitting import goal_q_values, hitting_costs

__version__: str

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
    "RecurrentAgent",
    "Rollouts",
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
    "pattern_q_learning",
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
