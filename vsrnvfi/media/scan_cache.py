"""Stores the result of a scan, so that a resumed job and its workers do not decode the whole source again."""

import pickle
from pathlib import Path
from typing import Any

from vsrnvfi.files import write_atomically
from vsrnvfi.media.scan import FileScan

_DATA_TYPES = {
    ("array", "array"),
    ("array", "_array_reconstructor"),
    ("fractions", "Fraction"),
    ("vsrnvfi.media.field_analysis", "FieldAnalyser"),
    ("vsrnvfi.timing.timestamps", "Run"),
    *(("vsrnvfi.media.scan", name) for name in ("AudioScan", "FileScan", "VideoScan")),
}


class _DataUnpickler(pickle.Unpickler):
    """Runs no code that the file names, since others may be able to write to shared storage."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _DATA_TYPES:
            raise ValueError(f"the stored scan contains {module}.{name}; delete the work directory")
        return super().find_class(module, name)


def save_scan(scan: FileScan, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(scan))


def load_scan(path: Path) -> FileScan:
    with path.open("rb") as file:
        return _DataUnpickler(file).load()
