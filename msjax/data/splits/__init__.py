"""Assignment of examples to the training, validation and test splits."""
