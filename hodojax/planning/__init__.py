"""Exact planning: hitting costs and discounted values, each with a proven error bound."""
