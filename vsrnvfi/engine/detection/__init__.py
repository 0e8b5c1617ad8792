"""Detection of scene changes and duplicate frames."""
