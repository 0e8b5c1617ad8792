"""The VapourSynth filters, and the conversion of frames and frame properties."""
