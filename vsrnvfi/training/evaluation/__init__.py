"""Evaluation on test sets, and comparison with the published results."""
