"""Converts imagery to the units and pixel size that a model was trained on, or rejects it.

The record of those units and that pixel size is the model's input contract.
"""
