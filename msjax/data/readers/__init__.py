"""Readers that list the images and labels in each supported directory structure."""
