"""Time each stage and each interface, on a sparse and a dense generated scene, small and large.

    .venv/bin/python benchmarks/speed.py [--sides 1024 3072] [--device cpu] [--scene DIRECTORY] [--qgis] ...

Times are also given in yardsticks (Y): the time of 765 GFLOP of float32 matrix products on this CPU, in this
run. Commands are timed from start to exit. It runs on Linux and macOS.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import stages
from large_result import write_large_result

PAIR_PX = 1024
BDA = [sys.executable, "-m", "building_damage.core"]


@dataclass(frozen=True)
class Benchmark:
    """Runs commands, and prints their times in seconds and in yardsticks."""

    yardstick_s: float
    directory: Path
    arguments: argparse.Namespace

    def print_time(self, label: str, seconds: float, suffix: str = "") -> None:
        print(f"{label:<48}{seconds:7.2f} s{seconds / self.yardstick_s:7.3f} Y{suffix}", flush=True)

    def time_command(self, label: str, *command: object) -> float:
        start = time.perf_counter()
        with tempfile.TemporaryFile() as log:
            environment = {**os.environ, "BDA_PYTHON": sys.executable}
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if status:
                log.seek(0)
                sys.exit(log.read().decode())
        self.print_time(
            label, seconds, f"{usage.ru_maxrss / (1e6 if sys.platform == 'darwin' else 1e3):7.0f} MB"
        )
        return seconds

    def time_assessment(self, label: str, pre: Path, post: Path, *extra_arguments: object) -> float:
        files = "--pre", pre, "--post", post, "--out", self.directory / "result.gpkg", "--overwrite"
        return self.time_command(
            label, *BDA, "assess", *files, "--device", self.arguments.device, *extra_arguments
        )

    def time_all_interfaces(self, label: str, pre: Path, post: Path) -> float:
        seconds = self.time_assessment(label, pre, post)
        if self.arguments.qgis:
            values = (
                f"PRE={pre}",
                f"POST={post}",
                f"OUTPUT={self.directory / 'result.gpkg'}",
                "OVERWRITE=true",
            )
            self.time_command(f"{label}, qgis_process", "qgis_process", "run", "bda:assess", "--", *values)
        if self.arguments.scheduler:
            self.time_assessment(
                f"{label}, on the cluster", pre, post, "--scheduler", self.arguments.scheduler
            )
        return seconds


def time_scenes(benchmark: Benchmark, executor: ProcessPoolExecutor, density: str) -> None:
    times = {}
    for size_px in sorted(benchmark.arguments.sides):
        scene = executor.submit(
            stages.create_scene, benchmark.directory, size_px, density == "sparse"
        ).result()
        times[size_px] = benchmark.time_all_interfaces(f"{density}, {size_px} px", scene.pre, scene.post)
        benchmark.time_assessment(
            f"{density}, {size_px} px, with footprints", scene.pre, scene.post, "--footprints", scene.truth
        )
        if len(times) == 1:
            for stage, seconds in (
                executor.submit(stages.time_stages, scene, benchmark.arguments.device).result().items()
            ):
                benchmark.print_time(f"    {stage}", seconds)
    if len(times) > 1:
        small, large = min(times), max(times)
        marginal_s = (times[large] - times[small]) * PAIR_PX**2 / (large**2 - small**2)
        benchmark.print_time(f"{density}, each further {PAIR_PX} px pair", marginal_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 3072])
    parser.add_argument("--kinds", nargs="*", default=["dense", "sparse"], choices=["dense", "sparse"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scene", type=Path, help="also a directory with pre and post in it")
    parser.add_argument("--qgis", action="store_true", help="also qgis_process, with the plugin enabled")
    parser.add_argument("--scheduler", help="also this Dask cluster, which must see the temporary directory")
    parser.add_argument("--published", action="store_true", help="also ChangeMamba-Tiny and STRATA")
    parser.add_argument("--buildings", type=int, help="also summarise and export this many buildings")
    arguments = parser.parse_args()

    # Memory-intensive work runs in another process: a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as executor:
        benchmark = Benchmark(executor.submit(stages.measure_yardstick).result(), Path(directory), arguments)
        print(f"Y = {benchmark.yardstick_s:.1f} s")
        benchmark.time_command("bda --help", *BDA, "--help")
        for density in arguments.kinds:
            time_scenes(benchmark, executor, density)
        if arguments.scene:
            benchmark.time_all_interfaces(
                arguments.scene.name, arguments.scene / "pre", arguments.scene / "post"
            )
        for network in ("changemamba-tiny", "strata") if arguments.published else ():
            scene = executor.submit(stages.create_scene, benchmark.directory, PAIR_PX, False).result()
            model = executor.submit(stages.create_random_model, network, benchmark.directory).result()
            extra_arguments = "--model", model, "--footprints", scene.truth
            benchmark.time_assessment(
                f"{network}, {PAIR_PX} px, with footprints", scene.pre, scene.post, *extra_arguments
            )
        if arguments.buildings:
            result = executor.submit(write_large_result, benchmark.directory, arguments.buildings).result()
            for subcommand, out in (("summarize", "zones.gpkg"), ("export", "a.gpkg"), ("export", "a.csv")):
                label = f"{subcommand} {arguments.buildings:,} to {out}"
                benchmark.time_command(label, *BDA, subcommand, result, "--out", benchmark.directory / out)


if __name__ == "__main__":
    main()
