"""The regularity checks that fits, tests and `diagnose` share."""
