"""Pretrained weights: download, conversion from PyTorch, and adaptation to any bands."""
