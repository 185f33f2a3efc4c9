"""The text of a hypothesis, parsed and turned into a graph."""
