"""Timings against other tools. Run a module from the repository root with `python -m`."""
