"""Download what the plugin needs to set the engine up with no network: wheels, uv and Python."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path
from urllib.parse import unquote
from urllib.request import urlopen

from toolchain import (
    PYTHON_VERSION,
    ROOT,
    UV_VERSION,
    WHEELS_ONLY,
    get_uv,
    get_uv_variables,
    read_output,
    run_command,
    run_uv,
)

MACOS_VERSION = "14.0"
# For each of pip's platform tags: uv's name for the platform, and for its builds of Python.
PLATFORMS = {
    "win_amd64": ("x86_64-pc-windows-msvc", "windows-x86_64-none"),
    "macosx_14_0_arm64": ("aarch64-apple-darwin", "macos-aarch64-none"),
    "manylinux_2_28_x86_64": ("x86_64-manylinux_2_28", "linux-x86_64-gnu"),
    "manylinux_2_28_aarch64": ("aarch64-manylinux_2_28", "linux-aarch64-gnu"),
}


def download_wheels(output_directory: Path, platform: str | None, pip_arguments: list[str]) -> None:
    """Download the engine's dependencies for `platform`, or for this computer if it is None.

    uv resolves them, because pip evaluates environment markers for the computer that it runs on.
    """
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    requirements = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    uv_options, pip_options = [], []
    if platform:
        os.environ["MACOSX_DEPLOYMENT_TARGET"] = MACOS_VERSION
        uv_options = ["--python-platform", PLATFORMS[platform][0]]
        # pip does not infer that a wheel for an older glibc is compatible.
        tags = {platform.replace("_2_28_", f"_2_{minor}_") for minor in range(5, 29)}
        tags.add(platform.replace("_2_28_", "2014_"))
        pip_options = [f"--platform={tag}" for tag in sorted(tags)]
    with tempfile.TemporaryDirectory() as directory:
        source, pinned = Path(directory, "requirements.in"), Path(directory, "requirements.txt")
        source.write_text("\n".join([*requirements, f"uv=={UV_VERSION}"]), "utf-8")
        uv_options += ["--python", sys.executable, "--output-file", str(pinned)]
        run_uv("pip", "compile", "--quiet", *WHEELS_ONLY, *uv_options, source)
        pip_options += ["--no-deps", "--dest", str(output_directory), "--requirement", str(pinned)]
        run_command(sys.executable, "-m", "pip", "download", *WHEELS_ONLY, *pip_options, *pip_arguments)


def download_python(output_directory: Path, platform: str | None) -> Path:
    """Download uv's Python archive to RELEASE/FILE, the layout of a UV_PYTHON_INSTALL_MIRROR.

    uv verifies the archive's SHA-256 when it installs it. Raises OSError if the download fails.
    """
    request = [f"cpython-{PYTHON_VERSION}"]
    if platform:
        request = [f"{request[0]}-{PLATFORMS[platform][1]}", "--all-platforms", "--all-arches"]
    command = "python", "list", "--only-downloads", "--output-format=json", *request
    url = json.loads(read_output(get_uv(), *command, env=get_uv_variables()))[0]["url"]
    path = output_directory.joinpath(*map(unquote, url.split("/")[-2:]))
    with urlopen(url, timeout=60) as response:  # noqa: S310 (the URL is from uv's list of downloads)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(response, file)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="dev.py wheels", description=__doc__, epilog="Other options go to `pip download`."
    )
    parser.add_argument("--platform", choices=PLATFORMS, help="The offline computer's. Default: this one's.")
    parser.add_argument("--no-python", action="store_true", help="The offline computer has the right Python.")
    options, pip_arguments = parser.parse_known_args()
    output_directory = ROOT / "dist" / "wheels"
    download_wheels(output_directory, options.platform, pip_arguments)
    if not options.no_python:
        try:
            download_python(output_directory, options.platform)
        except OSError as error:
            sys.exit(
                f"The wheels are in {output_directory}, but Python {PYTHON_VERSION} could not be downloaded: "
                f"{error}. Run this again, or install that version on the offline computer."
            )
    print(f"Wrote {output_directory}")


if __name__ == "__main__":
    main()
