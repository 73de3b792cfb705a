"""Atari games through ale-py: an agent, its episodes, and their exact on-policy distances."""

from hodojax.atari.episodes import Episode, episode_distances, record, transitions_of
from hodojax.atari.judging import rank_correlations
from hodojax.atari.training import load_agent, train_agent

__all__ = [
    "Episode",
    "episode_distances",
    "load_agent",
    "rank_correlations",
    "record",
    "train_agent",
    "transitions_of",
]
