"""The review window's id, scale, note, "Possibly damaged" mark and outline editor."""

import pytest
from dock_actions import Key, press_keys, query_database, read_grades, start_review
from qgis.core import QgsCoordinateTransform, QgsGeometry, QgsProject
from qgis.PyQt.QtCore import QPoint, Qt

LOG_QUERY = "SELECT building_id, grade, note, possibly_damaged FROM reviews ORDER BY fid"


@pytest.fixture
def window(dock, result, qtbot):
    """The review window on the first of the buildings 1, 2 and 3."""
    result.layer.selectByIds([1, 2, 3])
    window = start_review(dock, qtbot, "selection")
    qtbot.waitUntil(lambda: window.pair.ready)
    return window


def type_note(window, qtbot, text):
    press_keys(window, qtbot, Key.Key_N)
    qtbot.keyClicks(window.focusWidget(), text)
    qtbot.keyClick(window.focusWidget(), Key.Key_Return)


def click_chip(window, qtbot, *points):
    """Click the post-event chip at `points`, which are fractions of its width and height."""
    view = window.post_view
    size_px = min(view.width(), view.height())
    for x, y in points:
        position = QPoint(round((view.width() - size_px) / 2 + x * size_px), round(y * size_px))
        qtbot.mouseClick(view, Qt.MouseButton.LeftButton, pos=position)


@pytest.mark.parametrize(("size_m", "expected_m"), [(11.25, 2), (22.5, 5), (45, 10), (90, 20), (720, 200)])
def test_the_scale_bar_has_a_round_length(size_m, expected_m):
    from building_damage.bda_qgis.gui.review.chip_view import compute_scale_bar_m

    assert compute_scale_bar_m(size_m) == expected_m


def test_the_id_is_shown_and_the_scale_follows_the_zoom(window, qtbot):
    assert window.position_label.text() == "1 of 3, ID 1"
    size_m = window.post_view.size_m
    press_keys(window, qtbot, Key.Key_Plus)
    qtbot.waitUntil(lambda: window.pair.ready)
    assert window.pre_view.size_m == window.post_view.size_m == pytest.approx(size_m / 2)
    assert not window.grab().isNull()


def test_a_note_is_logged_with_the_grade_and_shown_again(window, result, qtbot):
    note = "<b>l'annexe</b> 4 x"  # It has the shortcuts 4, X and Space.
    assert window.focusWidget() is not window.note
    type_note(window, qtbot, note)
    assert not result.layer.isModified()
    press_keys(window, qtbot, Key.Key_3)
    assert window.note.text() == ""
    press_keys(window, qtbot, Key.Key_1, Key.Key_Left, Key.Key_Left)
    assert window.note.text() == note
    result.save()
    press_keys(window, qtbot, Key.Key_Right, Key.Key_Left)
    assert window.note.text() == note
    assert query_database(result.path, LOG_QUERY) == [(1, "major", note, None), (2, "no_damage", None, None)]


def test_a_building_with_an_unlogged_note_cannot_be_left(window, result, qtbot):
    type_note(window, qtbot, "tarpaulin")
    result.index.changed.emit()
    assert press_keys(window, qtbot, Key.Key_Right, Key.Key_Escape, Key.Key_Plus) == [1, 1, 1]
    window.close()
    assert (window.isVisible(), window.note.text()) == (True, "tarpaulin")
    assert "saved with a grade" in window.status_label.text()


def test_possibly_damaged_counts_as_not_assessed_until_it_is_graded(window, result, qtbot):
    press_keys(window, qtbot, Key.Key_P, Key.Key_P, Key.Key_Left, Key.Key_Left)
    assert window.status_label.text() == "Reviewed as: Possibly damaged"
    press_keys(window, qtbot, Key.Key_Space, Key.Key_4)
    result.save()
    assert [read_grades(result.layer)[fid] for fid in (1, 2)] == ["not_assessed", "destroyed"]
    query = "SELECT building_id FROM observations WHERE possibly_damaged"
    assert query_database(result.path, query) == [(1,)]


def test_an_outline_is_redrawn_on_the_chip(window, result, qtbot):
    transform = QgsCoordinateTransform(result.layer.crs(), result.metric_crs, QgsProject.instance())

    def read_bounds():
        geometry = QgsGeometry(result.layer.getFeature(1).geometry())
        geometry.transform(transform)
        return geometry.boundingBox()

    original, grades, size_m = read_bounds(), read_grades(result.layer), window.post_view.size_m
    press_keys(window, qtbot, Key.Key_E)
    click_chip(window, qtbot, (0.5, 0.25), (0.9, 0.25), (0.9, 0.5), (0.1, 0.9))
    press_keys(window, qtbot, Key.Key_Backspace, Key.Key_4, Key.Key_Right)
    click_chip(window, qtbot, (0.5, 0.5))
    press_keys(window, qtbot, Key.Key_Return)
    bounds, centre = read_bounds(), original.center()
    assert [bounds.xMinimum(), bounds.yMinimum(), bounds.width(), bounds.height()] == pytest.approx(
        [centre.x(), centre.y(), 0.4 * size_m, 0.25 * size_m], abs=0.3
    )
    assert (window.feature.id(), read_grades(result.layer)) == (1, grades)
    window.undo()
    assert read_bounds() == original
    result.layer.undoStack().redo()
    result.save()
    assert query_database(result.path, "SELECT building_id, action, reviewer FROM reviews") == [
        (1, "reshaped", "first")
    ]
    assert query_database(result.path, "SELECT area_m2 FROM buildings WHERE fid = 1") == [
        (pytest.approx(0.1 * size_m**2, rel=0.03),)
    ]


def test_an_outline_that_crosses_itself_is_rejected(window, result, qtbot):
    press_keys(window, qtbot, Key.Key_E, Key.Key_Return)
    assert "at least three vertices" in window.status_label.text()
    click_chip(window, qtbot, (0.2, 0.2), (0.8, 0.8), (0.8, 0.2), (0.2, 0.8))
    press_keys(window, qtbot, Key.Key_Return, Key.Key_Escape)
    assert (window.isVisible(), window.outline_editor, result.layer.isModified()) == (True, None, False)
