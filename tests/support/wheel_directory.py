"""Build a small directory of wheels from which the real uv can install a working engine.

Each wheel has an installed library's metadata, and a .pth file that points at the development
environment. uv therefore resolves the real requirements without a download of several gigabytes.
"""

import os
import subprocess
import zipfile
from importlib import metadata


def write_linked_wheels(output_directory):
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site_packages = subprocess.check_output([os.environ["BDA_PYTHON"], "-I", "-c", code], text=True).strip()
    for distribution in metadata.distributions(path=[site_packages]):
        name = distribution.metadata["Name"].lower().replace("-", "_").replace(".", "_")
        if name in ("building_damage", "uv"):
            continue
        stem = f"{name}-{distribution.version}"
        files = {
            f"{name}.pth": site_packages,
            f"{stem}.dist-info/METADATA": distribution.read_text("METADATA"),
            f"{stem}.dist-info/entry_points.txt": distribution.read_text("entry_points.txt") or "",
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{stem}.dist-info/RECORD": "",
        }
        files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
        with zipfile.ZipFile(output_directory / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
