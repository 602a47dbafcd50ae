"""Classification and segmentation: each task's losses, counts and metrics."""
