"""Time the dock in QGIS on a large result, from the built zip.

    .venv/bin/python scripts/in_qgis.py benchmarks/dock.py [COUNT]

The baseline (B) is one plain pass over the layer's features in Python, in this run. A stall is the longest
that QGIS went without handling events.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import qgis.utils
from qgis.core import QgsApplication, QgsLayerTreeModel, QgsProject, QgsVectorLayer
from qgis.gui import QgsLayerTreeView, QgsMapCanvas
from qgis.PyQt.QtCore import QEventLoop, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QMainWindow

BENCHMARK_DIRECTORY = Path(__file__).parent
REVIEW_COUNT = 40
KEY_INTERVAL_MS = 300


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        QgsApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def measure_dock(dock: Any, canvas: QgsMapCanvas, directory: Path, path: Path) -> None:
    start = time.perf_counter()
    sum(1 for _ in QgsVectorLayer(str(path)).getFeatures())
    baseline = time.perf_counter() - start
    print(f"B = {baseline:.2f} s")
    tick_times: list[float] = []
    tick_timer = QTimer()
    tick_timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
    tick_timer.start(1)

    @contextlib.contextmanager
    def measure_time(label: str) -> Iterator[None]:
        tick_times[:] = [time.perf_counter()]
        yield
        tick_times.append(time.perf_counter())
        seconds, stall = (
            tick_times[-1] - tick_times[0],
            max(later - earlier for earlier, later in zip(tick_times, tick_times[1:])),
        )
        print(
            f"{label:<34}{seconds:8.3f} s{seconds / baseline:7.2f} B   stall {1000 * stall:5.0f} ms",
            flush=True,
        )

    dock.assess.pre_imagery.load_files([str(directory / "synthetic-pre.tif")])
    dock.assess.post_imagery.load_files([str(directory / "synthetic-post.tif")])
    with measure_time("Open and count"):
        dock.counts.open_file(str(path))
        result = dock.workspace.result
        wait_until(lambda: result.index.ready)
    layer = result.layer
    canvas.setLayers([layer])  # At full extent, each edit repaints the whole layer.
    canvas.setExtent(layer.extent())
    result.start_editing()
    layer.selectByIds(list(range(1, 2 * REVIEW_COUNT)))
    for queue in ("uncertain", "random", "selection"):
        dock.review.queue.setCurrentIndex(dock.review.queue.findData(queue))
        with measure_time(f"Start the queue '{queue}'"):
            dock.review.start_review()
            wait_until(lambda: dock.review.review_window and dock.review.review_window.pair.ready)
    window, delays = dock.review.review_window, []
    for _ in range(REVIEW_COUNT):
        QTest.qWait(KEY_INTERVAL_MS)
        start = time.perf_counter()
        QTest.keyClick(window, Qt.Key.Key_3)
        wait_until(lambda: window.pair.ready)
        window.repaint()
        delays.append(1000 * (time.perf_counter() - start))
    median = statistics.median(delays)
    print(
        f"From a key to the next building: {median:.0f} ms ({median / 1000 / baseline:.3f} B), at worst "
        f"{max(delays):.0f} ms"
    )
    window.close()
    with measure_time("Save"):
        dock.counts.save_edits()
    layer.selectByIds(list(range(1, 10_001)))
    with measure_time("Grade 10,000 at once, and count"):
        dock.review.map_tools.grade_button.menu().actions()[0].trigger()
        wait_until(lambda: result.index.reviewed_count >= 10_000)
    for state in ("unsaved", "saved"):
        with measure_time(f"Export to CSV, {state}"):
            dock.export.export(directory / f"{state}.csv")
            wait_until(lambda: not dock.workspace.runner.busy)
        if layer.isModified():
            with measure_time("Save those"):
                dock.counts.save_edits()


def main() -> None:
    count = sys.argv[1] if len(sys.argv) > 1 else "200000"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        variables = {
            key: value for key, value in os.environ.items() if not key.startswith(("PROJ_", "GDAL_"))
        }
        subprocess.run(
            [os.environ["BDA_PYTHON"], "-I", BENCHMARK_DIRECTORY / "large_result.py", directory, count],
            env=variables,
            check=True,
        )
        with zipfile.ZipFile(BENCHMARK_DIRECTORY.parent / "dist" / "building_damage.zip") as archive:
            archive.extractall(directory)
        sys.path.insert(0, name)
        application = QgsApplication([], True, name)
        application.initQgis()
        window, canvas = QMainWindow(), QgsMapCanvas()
        tree = QgsLayerTreeView()
        tree.setModel(QgsLayerTreeModel(QgsProject.instance().layerTreeRoot(), tree))
        iface = qgis.utils.iface = MagicMock(
            mainWindow=lambda: window, mapCanvas=lambda: canvas, layerTreeView=lambda: tree
        )
        from building_damage import classFactory
        from processing.core.Processing import Processing

        Processing.initialize()
        start = time.perf_counter()
        plugin = classFactory(iface)
        plugin.initGui()
        print(f"Loading the plugin: {time.perf_counter() - start:.3f} s")
        plugin.show_dock()
        canvas.show()
        wait_until(lambda: plugin.dock.workspace.diagnosis)
        measure_dock(plugin.dock, canvas, directory, directory / f"{count}.gpkg")
        QgsProject.instance().clear()
    sys.stdout.flush()
    os._exit(0)  # Python frees some QGIS objects only as it exits, in an order that crashes.


if __name__ == "__main__":
    main()
