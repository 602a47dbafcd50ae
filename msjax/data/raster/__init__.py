"""Rasters that are read by window: files, band stacks and preprocessed views."""
