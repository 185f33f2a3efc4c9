"""Algorithms on arrays and callables, with no knowledge of PyMC."""
