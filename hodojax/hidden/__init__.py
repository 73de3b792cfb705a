"""Costs of patterns of outcomes, exact and learned, when the state is hidden."""
