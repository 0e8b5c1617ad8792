"""The command `vsrnvfi setup-vspipe`."""

import shutil
import subprocess
import sysconfig

from vsrnvfi.console import report_user_errors


def find_executable() -> str | None:
    """Return the path of this environment's vspipe, or else of the one on PATH."""
    return shutil.which("vspipe", path=sysconfig.get_path("scripts")) or shutil.which("vspipe")


def can_start(vspipe: str) -> bool:
    """Return whether the executable `vspipe` can load Python."""
    return subprocess.run([vspipe, "--version"], capture_output=True, check=False).returncode == 0


def setup_vspipe() -> None:
    """Let vspipe find this Python. It is `vapoursynth config`, but also works for conda's Python."""
    import vapoursynth as vs

    # conda's Python is linked statically, and names its static library here even when it has a shared one too.
    variables = sysconfig.get_config_vars()
    variables["LDLIBRARY"] = f"libpython{variables.get('LDVERSION')}.so"
    vs.vapoursynth_config()
    with report_user_errors():
        if not ((vspipe := find_executable()) and can_start(vspipe)):
            raise ValueError(
                "vspipe still does not start. It needs a Python with a shared library: install this one's"
                " `libpython` package, or use another Python"
            )
