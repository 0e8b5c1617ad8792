"""A task that a Dask scheduler can unpickle without importing PyTorch or VapourSynth."""

import pickle


def call_pickled(payload: bytes) -> None:
    """Call a pickled function that takes no arguments."""
    pickle.loads(payload)()
