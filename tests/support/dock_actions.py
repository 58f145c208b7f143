"""Functions that operate the dock in tests. They run in QGIS's Python."""

import sqlite3
from collections import Counter
from contextlib import closing

from qgis.PyQt.QtCore import Qt

Key = Qt.Key


def wait_until_idle(dock, qtbot):
    """Wait until the running task has finished, and return the status message."""
    qtbot.waitUntil(lambda: not dock.workspace.runner.busy, timeout=180_000)
    return dock.workspace.runner.message.text()


def start_review(dock, qtbot, queue="uncertain"):
    dock.review.queue.setCurrentIndex(dock.review.queue.findData(queue))
    dock.review.start_button.click()
    wait_until_idle(dock, qtbot)
    return dock.review.review_window


def press_keys(window, qtbot, *keys):
    """Press each key once the chips are rendered. Return the fid that was shown for each key."""
    fids = []
    for key in keys:
        qtbot.waitUntil(lambda: window.pair is None or window.pair.ready)
        fids.append(window.feature.id())
        qtbot.keyClick(window, key)
    return fids


def read_grades(layer):
    return {feature.id(): feature["grade"] for feature in layer.getFeatures()}


def assert_chart_matches_layer(dock, qtbot):
    expected = Counter(read_grades(dock.workspace.result.layer).values())
    qtbot.waitUntil(lambda: +Counter(dock.counts.chart.counts) == expected)


def query_database(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()
