"""Point estimates and their standard errors."""
