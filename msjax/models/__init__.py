"""Networks, their pretrained weights, and trained models."""
