"""`python -m benchmarks`"""

import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import counts, host, interfaces, pipelines, resources, speed
from vsrnvfi.engine.device_selection import select_devices

PARTS = "speed", "memory", "splat", "counts", "host", "interfaces", "pipelines", "endurance"
_CASE_HELP = "Time only this speed case, such as 1080p or 720p,2.5x,10-bit,fast. It can be repeated."


def _measure_part(part: str, path: Path | None, device: torch.device) -> Iterator[tuple[str, object]]:
    match part:
        case "memory":
            for size in ("1080p", "4K"):
                yield from resources.run_in_subprocess(resources.measure_latency_and_memory, path, size, device).items()
        case "splat":
            yield from resources.time_splat(device).items()
        case "counts":
            for size in ("1080p", "4K"):
                yield from (counts.count_engine_operations(size) | counts.count_rife_operations(size)).items()
        case "host":
            yield from host.measure_host_time().items()
        case "interfaces":
            yield from interfaces.measure_interfaces(path, device)
        case "pipelines":
            yield from pipelines.time_pipelines(path, device).items()
        case "endurance":
            yield from resources.run_in_subprocess(resources.run_soak_test, path, 10_000, device).items()


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(PARTS)}. The default is all.")] = None,
    clip: Annotated[Path | None, typer.Option(help="One shot of video, instead of the demo's scene.")] = None,
    device: str = "auto",
    case_names: Annotated[list[str] | None, typer.Option("--case", help=_CASE_HELP)] = None,
    all_cases: Annotated[bool, typer.Option("--all", help="Every size with every factor and format.")] = False,
    use_compiler: Annotated[bool, typer.Option("--compile/--no-compile", help="Time RIFE under torch.compile.")] = True,
) -> None:
    """Time vsrnvfi beside RIFE 4.25's network, and on a CPU beside MVUtensils and SVPflow. Prints Markdown."""
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"there is no part called {', '.join(unknown)}")
    if unknown := set(case_names or ()) - speed.CASES_BY_NAME.keys():
        examples = " ".join(case.name for case in speed.DEFAULT_CASES)
        raise typer.BadParameter(f"there is no case called {min(unknown)}; the default cases are {examples}")
    cases = [speed.CASES_BY_NAME[name] for name in case_names or ()]
    cases = cases or (speed.ALL_CASES if all_cases else speed.DEFAULT_CASES)
    (selected,) = select_devices(device)
    name = torch.cuda.get_device_name(selected) if selected.type == "cuda" else f"{platform.machine()} {selected}"
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    for part in parts or PARTS:
        if part == "speed":
            print("|", " | ".join(speed.HEADINGS), "|\n" + "|---" * len(speed.HEADINGS) + "|")
            for row in speed.measure_cases(cases, clip, selected, use_compiler):
                print("|", " | ".join(row), "|", flush=True)
        else:
            for label, value in _measure_part(part, clip, selected):
                print(f"- {label}: {value}", flush=True)


if __name__ == "__main__":
    typer.run(main)
