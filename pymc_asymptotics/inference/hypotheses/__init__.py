"""Likelihood-ratio, Wald and score tests."""
