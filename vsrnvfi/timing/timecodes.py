"""Reads v2 timestamp files, as mkvextract, BestSource and vspipe write them."""

import re
from fractions import Fraction
from pathlib import Path

_HEADER = re.compile(r"#\s*time(?:code|stamp)s?\s+format\s+v(\d)", re.IGNORECASE)
_MILLISECONDS = re.compile(r"[-+]?\d{1,15}(\.\d{0,30})?([eE][-+]?\d{1,2})?")


def read_timecodes(path: Path) -> list[Fraction]:
    """Return each frame's start time, in seconds."""
    argument = f"timecodes={str(path)!r}"
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ValueError(f"{argument} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{argument} is not UTF-8 text; save it as UTF-8") from None
    entries = [(line_number, text) for line_number, line in enumerate(lines, 1) if (text := line.strip())]
    version = next((match[1] for _, text in entries if (match := _HEADER.match(text))), None)
    # Without the header nothing says that these are milliseconds, and seconds would give a thousandth of the clip.
    if version != "2":
        problem = f"is format v{version}" if version else "has no such line"
        raise ValueError(f'{argument} must start with "# timestamp format v2", but {problem}')
    times = []
    for line_number, text in entries:
        if _MILLISECONDS.fullmatch(text):
            times.append(Fraction(text) / 1000)
        elif not text.startswith("#"):
            raise ValueError(f"{argument}, line {line_number}: expected milliseconds such as 41.708, not {text[:40]!r}")
    return times
