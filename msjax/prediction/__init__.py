"""Prediction with a trained model: a class table for chips, or a class map for each scene."""
