"""The Laplace approximation of a posterior, and its corrections."""
