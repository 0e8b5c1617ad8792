"""Synthetic training data, whose motion is known exactly."""
