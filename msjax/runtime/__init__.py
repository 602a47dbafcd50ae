"""Execution on devices and processes: inference, batching, sharding and signals."""
