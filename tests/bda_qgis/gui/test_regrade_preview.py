"""The preview of a regrade, and the queues that fine-tuning provides."""

import pytest
from dock_actions import Key, press_keys, query_database, read_grades, start_review, wait_until_idle

OLD_GRADES = {1: "destroyed", 2: "destroyed", 3: "no_damage", 4: "minor"}
NEW_GRADES = {1: "minor", 2: "minor", 3: "major", 4: "minor"}


def create_regrade(grades, **keywords):
    from building_damage.core.domain.edits import Edit

    rows = [{"fid": fid, "grade": grade, "model_grade": grade} for fid, grade in grades.items()]
    return Edit("", rows, **keywords)


@pytest.fixture
def preview(dock, result, qtbot, mock_engine):
    """The preview of a regrade from OLD_GRADES to NEW_GRADES."""
    result.apply_edit(create_regrade(OLD_GRADES), "Regrade")
    qtbot.waitUntil(lambda: all(result.index.buildings[fid].grade == OLD_GRADES[fid] for fid in OLD_GRADES))
    mock_engine.handlers["RegradeOptions"] = lambda options: create_regrade(NEW_GRADES)
    dock.finetune.regrade_button.click()
    assert "press Apply or Discard" in wait_until_idle(dock, qtbot)
    assert not mock_engine.requests[0].options.apply
    return dock.finetune.preview


def test_a_regrade_is_previewed_then_applied_selected_and_queued(dock, result, preview, qtbot):
    assert preview.changes_label.text().splitlines() == [
        "3 unreviewed buildings would change grade:",
        "Destroyed → Minor: 2",
        "No damage → Major: 1",
        "Severely damaged or destroyed: -1",
    ]
    assert not result.layer.isModified()
    result.layer.selectByIds([2])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_4)
    qtbot.waitUntil(lambda: "Destroyed → Minor: 1" in preview.changes_label.text())

    preview.apply_button.click()
    assert {fid: read_grades(result.layer)[fid] for fid in NEW_GRADES} == {**NEW_GRADES, 2: "destroyed"}
    assert sorted(result.layer.selectedFeatureIds()) == [1, 3]
    preview.review_button.click()
    assert sorted(press_keys(dock.review.review_window, qtbot, Key.Key_Space, Key.Key_Space)) == [1, 3]
    result.save()
    query = "SELECT building_id FROM reviews WHERE queue = 'changed' ORDER BY 1"
    assert query_database(result.path, query) == [(1,), (3,)]


def test_a_discarded_regrade_changes_nothing(result, preview):
    preview.discard_button.click()
    assert (preview.pending, preview.buttons.isHidden(), result.layer.isModified()) == (None, True, False)


def test_a_regrade_is_dropped_when_the_result_is_graded_on_other_imagery(result, preview, qtbot):
    result.apply_edit(create_regrade({1: "major"}, metadata={"novelty": 0.123}), "Update")
    qtbot.waitUntil(lambda: preview.pending is None)
    assert preview.buttons.isHidden()


def test_likely_false_detections_are_queued_after_a_deletion(dock, result, qtbot):
    result.layer.selectByIds([1, 2])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_Delete, Key.Key_Space)
    building_count = result.layer.featureCount()
    window = start_review(dock, qtbot, "false_detections")
    assert window.windowTitle() == "Review: Likely false detections"
    assert not {1, 2} & {item.fid for item in window.items}
    assert result.layer.featureCount() == building_count
