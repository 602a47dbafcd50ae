"""Analyses of trained models: metrics, band reliance, robustness and confidence intervals.

Shapes use N for examples, C for channels, K for classes, P for permutations, S for training seeds
and U for clusters, which are the independent sampling units (scenes) of the test set. Class counts
[..., 3, K] contain each class's true positives, support and predicted positives.
"""
