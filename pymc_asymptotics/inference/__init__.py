"""Fits, approximations, tests and studies: objectives turned into labelled answers."""
