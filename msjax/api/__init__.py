"""The Python entry points that run a study and read its results."""
