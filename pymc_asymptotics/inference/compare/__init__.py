"""Checking approximate posteriors against MCMC."""
