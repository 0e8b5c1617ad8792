"""Time arithmetic in exact fractions. Nothing here imports VapourSynth or torch."""
