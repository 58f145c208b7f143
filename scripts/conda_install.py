"""Install packages from conda-forge: conda_install.py PREFIX SPECIFICATION..."""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def install_packages(prefix: Path, specifications: list[str]) -> None:
    """Create or update the environment `prefix`. A new one is removed if its installation fails."""
    is_new = not prefix.exists()
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specifications, virtual_packages=virtual_packages)
    try:
        await rattler.install(records, prefix, show_progress=False)
    except BaseException:
        if is_new:
            shutil.rmtree(prefix, ignore_errors=True)
        raise


if __name__ == "__main__":
    asyncio.run(install_packages(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # rattler's threads can abort the interpreter during its shutdown (seen on Python 3.9).
