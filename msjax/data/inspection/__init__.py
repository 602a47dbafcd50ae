"""Checks of a dataset that run before training."""
