"""Maximisation: one ascent, what kind of point it reached, and the search for others."""
