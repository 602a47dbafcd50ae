"""Feature extractors, one module for each family."""
