"""Training: the optimizer, the jitted step, the training loop and its checkpoints."""
