"""Renders a study's figures and its HTML report."""
