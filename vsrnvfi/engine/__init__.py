"""Runs the model on a clip: detection, planning, batching and caching. Nothing here imports VapourSynth."""
