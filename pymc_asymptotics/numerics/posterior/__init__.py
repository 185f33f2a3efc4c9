"""Corrections of a normal approximation, and the tails and marginals of a density."""
