"""The covariance of an estimate: observed, expected or sandwich."""
