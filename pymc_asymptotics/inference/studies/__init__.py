"""The large-sample theorems, shown on a user's own model."""
