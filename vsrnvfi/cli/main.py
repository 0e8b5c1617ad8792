"""The entry point of the `vsrnvfi` command."""

import typer

from vsrnvfi.cli.compare import compare_methods
from vsrnvfi.cli.convert import convert_video
from vsrnvfi.cli.demo import write_demo
from vsrnvfi.cli.doctor import diagnose_installation
from vsrnvfi.cli.vspipe import setup_vspipe

app = typer.Typer(help="Change the frame rate of video.", add_completion=False, no_args_is_help=True)
app.command("convert")(convert_video)
app.command("compare")(compare_methods)
app.command("demo")(write_demo)
app.command("doctor")(diagnose_installation)
app.command("setup-vspipe")(setup_vspipe)
