"""From a statistic to a p-value."""
