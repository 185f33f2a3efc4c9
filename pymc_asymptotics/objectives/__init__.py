"""Graphs as objectives: as they stand, with latents integrated out, or under a restriction."""
