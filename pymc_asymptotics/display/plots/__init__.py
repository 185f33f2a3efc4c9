"""Plots of plain arrays, as ArviZ plot collections. Matplotlib is imported on first use."""
