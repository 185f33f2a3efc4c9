"""Whether large-sample theory holds for a model, and if not, why."""
