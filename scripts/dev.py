"""Tasks for a fresh checkout. Each installs what it needs in .venv, .tools and .qgis."""

from __future__ import annotations

import argparse
import configparser
import io
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from toolchain import (
    ROOT,
    SCRIPTS_DIRECTORY,
    UV_VERSION,
    VENV,
    WHEELS_ONLY,
    ensure_environment,
    run_command,
    run_uv,
)

PACKAGE = "building_damage"
PROGRAMS = VENV / SCRIPTS_DIRECTORY
PYTHON = PROGRAMS / "python"
REPOSITORY_KEYS = ("email", "homepage", "repository", "tracker")  # The QGIS plugin repository requires them.


def install_engine() -> None:
    """Create or update .venv, with the checkout installed in it."""
    python = ensure_environment(VENV)
    project = "--no-binary", "building-damage", "--editable", ".[dev]"
    run_uv("pip", "install", "--quiet", "--python", python, *WHEELS_ONLY, *project)


def run_demo(*arguments: str) -> None:
    """Assess a sample scene. Further arguments go to `bda demo`."""
    install_engine()
    run_command(PROGRAMS / "bda", "demo", *arguments, cwd=Path.cwd())


def run_tests(*arguments: str) -> None:
    """Run the engine's tests, and the plugin's in QGIS. With arguments for pytest, run only the engine's."""
    install_engine()
    if arguments:
        run_command(PROGRAMS / "pytest", *arguments)
        return
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # Threads that busy-wait would take another process's core.
    command = [str(PROGRAMS / "pytest"), "--numprocesses=2", "--dist=worksteal", "--durations=10"]
    with tempfile.TemporaryFile("w+") as log:
        engine_tests = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
        try:
            _run_plugin_tests()
        finally:
            engine_tests.wait()
            log.seek(0)
            print(log.read(), flush=True)
    sys.exit(engine_tests.returncode)


def run_qgis_tests(*arguments: str) -> None:
    """Run the plugin's tests in QGIS, from the zip. Further arguments go to pytest."""
    install_engine()
    _run_plugin_tests(*arguments)


def _run_plugin_tests(*arguments: str) -> None:
    build_zip()
    uv_directory = ROOT / "dist" / "uv"  # The set-up tests install uv from its real wheel.
    if not any(uv_directory.glob(f"uv-{UV_VERSION}-*.whl")):
        download = "-m", "pip", "download", "--quiet", *WHEELS_ONLY, "--dest", uv_directory
        run_command(PYTHON, *download, f"uv=={UV_VERSION}")
    run_command(
        PYTHON,
        ROOT / "scripts" / "in_qgis.py",
        "-m",
        "pytest",
        "--confcutdir=tests/bda_qgis",
        # Python frees some QGIS objects only as it exits, which crashes once QGIS has been shut down.
        "--override-ini=qgis_disable_exit=true",
        "tests/bda_qgis",
        *arguments,
    )


def run_linters() -> None:
    """Check style, types and the direction of imports."""
    install_engine()
    run_command(PROGRAMS / "ruff", "check", ".")
    run_command(PROGRAMS / "ruff", "format", "--check", ".")
    with tempfile.TemporaryDirectory() as temporary:
        # These tools take a package's name from its directory, and the checkout may have any name.
        directory = Path(temporary)
        for file in list_plugin_files():
            if file.suffix == ".py":
                copy = directory / PACKAGE / file.relative_to(ROOT)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
        shutil.copy(ROOT / "pyproject.toml", directory)
        scripts = [shutil.copytree(ROOT / name, directory / name) for name in ("scripts", "benchmarks")]
        run_command(PROGRAMS / "mypy", "--cache-dir", ROOT / ".mypy_cache", PACKAGE, *scripts, cwd=directory)
        # The plugin repository runs Bandit on each upload.
        run_command(PROGRAMS / "bandit", "--quiet", "--recursive", PACKAGE, cwd=directory)
        run_command(PROGRAMS / "lint-imports", "--no-cache", cwd=directory)


def build_zip(*arguments: str) -> None:
    """Build the QGIS plugin in dist/. To publish it, give --email, --homepage, --repository and --tracker."""
    parser = argparse.ArgumentParser(prog="dev.py zip", description=build_zip.__doc__)
    for key in REPOSITORY_KEYS:
        parser.add_argument(f"--{key}")
    parser.add_argument("--out", type=Path, default=ROOT / "dist" / f"{PACKAGE}.zip")
    parser.add_argument("entries", nargs="*", metavar="KEY=VALUE", help="Other entries for metadata.txt.")
    options = parser.parse_intermixed_args(arguments)
    entries = {key: getattr(options, key) for key in REPOSITORY_KEYS if getattr(options, key)}
    for entry in options.entries:
        key, separator, value = entry.partition("=")
        if not separator:
            parser.error(f"expected KEY=VALUE; got {entry!r}")
        entries[key] = value

    options.out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(options.out, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in list_plugin_files():
            name = Path(PACKAGE, file.relative_to(ROOT))
            if file == ROOT / "metadata.txt":
                archive.writestr(name.as_posix(), render_metadata(entries))
            else:
                archive.write(file, name)
    print(f"Wrote {options.out}", flush=True)
    if missing_options := [f"--{key}" for key in REPOSITORY_KEYS if key not in entries]:
        print(f"QGIS can install it. The plugin repository also requires {', '.join(missing_options)}.")


def render_metadata(entries: dict[str, str]) -> str:
    """Return the text of metadata.txt with `entries` set in its [general] section."""
    metadata = configparser.ConfigParser()
    metadata.optionxform = str  # type: ignore[assignment,method-assign]  # Keys are case-sensitive.
    metadata.read(ROOT / "metadata.txt", "utf-8")
    # QGIS reads the file with interpolation, in which a literal % is doubled.
    metadata["general"].update({key: value.replace("%", "%%") for key, value in entries.items()})
    text = io.StringIO()
    metadata.write(text, space_around_delimiters=False)
    return text.getvalue()


def download_offline_bundle(*arguments: str) -> None:
    """Download to dist/wheels what a set-up with no network needs. See `wheels --help`."""
    install_engine()
    run_command(PYTHON, ROOT / "scripts" / "offline_bundle.py", *arguments)


def list_plugin_files() -> list[Path]:
    """Return the files that pb_tool.cfg selects for the plugin's zip."""
    config = configparser.ConfigParser()
    config.read(ROOT / "pb_tool.cfg")
    section = config["files"]
    files = [ROOT / name for name in f"{section['python_files']} {section['extras']}".split()]
    for directory in (*section["extra_dirs"].split(), config["help"]["dir"]):
        files += [
            file
            for file in (ROOT / directory).rglob("*")
            if file.is_file() and file.parent.name != "__pycache__"
        ]
    return sorted(files)


def main() -> None:
    tasks = {
        "demo": run_demo,
        "test": run_tests,
        "test-qgis": run_qgis_tests,
        "lint": run_linters,
        "zip": build_zip,
        "wheels": download_offline_bundle,
        "install": install_engine,
    }
    listing = "\n".join(f"  {name:<10} {task.__doc__}" for name, task in tasks.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    tasks[options.task](*options.arguments)


if __name__ == "__main__":
    main()
