"""What the other folders build on: dtypes, monoids, indexing, targets and thresholds."""
