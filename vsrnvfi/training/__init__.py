"""Training and evaluation. Nothing here imports VapourSynth."""
