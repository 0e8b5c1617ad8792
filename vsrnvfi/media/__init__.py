"""Reads video files as VapourSynth clips, and writes clips to files together with the source's other streams."""
