"""The queue of likely false detections. The muddy buildings stand in for one type of false detection."""

import numpy as np
import pytest
from building_damage.core.errors import InputError
from building_damage.core.finetuning.active_learning import select_training_samples
from building_damage.core.protocol.options import ChooseOptions
from sql_edits import SHED, encode_geometry, execute_edits


@pytest.fixture
def result_path(reviewed_result):
    execute_edits(reviewed_result.path, ("UPDATE buildings SET detection_score = 0.9, confidence = 0.9",))
    return str(reviewed_result.path)


@pytest.fixture
def muddy_fids(mud_scene):
    """Those that are not reviewed."""
    return (np.setdiff1d(np.flatnonzero(mud_scene.is_muddy), mud_scene.labelled_rows) + 1).tolist()


def select_fids(path, **options):
    return select_training_samples(ChooseOptions(result=path, false_detections=True, **options), print).fids


def test_deletions_rank_similar_detections_first_and_remove_nothing(result_path, reviewed_result, muddy_fids):
    deleted, expected = muddy_fids[:5], muddy_fids[5:]
    execute_edits(result_path, *[("DELETE FROM buildings WHERE fid = ?", fid) for fid in deleted])
    buildings = reviewed_result.table()
    fids = select_fids(result_path, count=len(expected))
    assert len(set(fids) & set(expected)) >= 0.75 * len(expected)
    assert reviewed_result.table() == buildings


def test_queue_excludes_reviewed_reshaped_digitised_and_supplied_buildings(
    result_path, mud_scene, muddy_fids
):
    deleted, reshaped, supplied, unsaved_review = excluded = muddy_fids[:4]
    execute_edits(
        result_path,
        ("DELETE FROM buildings WHERE fid = ?", deleted),
        ("UPDATE buildings SET geom = ? WHERE fid = ?", encode_geometry(SHED), reshaped),
        ("UPDATE buildings SET detection_score = NULL WHERE fid = ?", supplied),
        ("INSERT INTO buildings (geom) VALUES (?)", encode_geometry(SHED)),
    )
    expected = set(range(1, len(mud_scene.is_muddy) + 1)) - {*excluded, *(mud_scene.labelled_rows + 1)}
    assert set(select_fids(result_path, reviewed=[unsaved_review], count=500)) == expected


def test_result_without_deleted_detection_is_rejected(result_path):
    execute_edits(
        result_path,
        ("INSERT INTO buildings (geom) VALUES (?)", encode_geometry(SHED)),
        ("DELETE FROM buildings WHERE fid = (SELECT max(fid) FROM buildings)",),
    )
    with pytest.raises(InputError, match="has been deleted"):
        select_fids(result_path)
