"""Reads raster and vector labels on the grid of an image, and maps their codes to classes."""
