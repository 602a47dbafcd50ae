"""Reads imagery and labels from disk, and converts them to scaled examples in three splits."""
