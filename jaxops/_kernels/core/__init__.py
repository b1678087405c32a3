"""What every kernel builds on: dtypes, monoids, indexing, compiler barriers and thresholds."""
