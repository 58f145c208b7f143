import configparser
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from building_damage.core.version import VERSION
from files import Result
from locations import ROOT

# Run without `site`, which would import the checkout, and with network access blocked.
OFFLINE = """
import sys
def block_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("The network was used")
sys.addaudithook(block_network)
import building_damage.core.cli as cli
assert "installed" in cli.__file__
cli.main()
"""


def run_command(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


def test_the_wheel_assesses_outside_the_checkout_with_no_network(scene, detected, tmp_path, out):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    installed = tmp_path / "installed"
    run_command(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        installed,
        *source.glob("dist/*.whl"),
    )
    shutil.rmtree(source)
    for package in ("core", "models"):
        expected_files, installed_files = (
            {
                path.relative_to(root)
                for path in (root / package).rglob("*.*")
                if "__pycache__" not in path.parts
            }
            for root in (ROOT, installed / "building_damage")
        )
        assert installed_files == expected_files
    assert list(installed.glob("*/bda*"))
    paths = os.pathsep.join([str(installed), sysconfig.get_path("purelib")])
    arguments = "assess", "--pre", scene.pre, "--post", scene.post, "--out", out
    run_command(
        sys.executable, "-S", "-c", OFFLINE, *arguments, cwd=tmp_path, env={**os.environ, "PYTHONPATH": paths}
    )
    assert Result(out).table() == detected.table()


def test_the_plugin_and_the_engine_have_one_version():
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "metadata.txt")
    assert metadata["general"]["version"] == VERSION


@pytest.mark.parametrize("module", ["cli", "pipeline.assess"])
def test_startup_and_validation_do_not_import_torch(module):
    code = f"import sys, building_damage.core.{module}; print('torch' in sys.modules)"
    assert run_command(sys.executable, "-c", code).strip() == "False"
