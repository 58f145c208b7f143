"""The metrics against scikit-learn and pycocotools, on generated buildings."""

import copy
import json

import numpy as np
import openpyxl
import pytest
import shapely
from affine import Affine
from building_damage.core.evaluation import confusion as counting
from building_damage.core.evaluation import metrics as scores
from building_damage.core.evaluation.samples import EvaluationSample
from building_damage.core.raster.grid import Grid
from files import assert_cli_rejects, assert_cli_succeeds, read_truth, write_layer
from PIL import Image
from pycocotools import mask as masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pyproj import CRS
from sklearn import metrics
from sklearn.calibration import calibration_curve

SIZE_PX = 200


@pytest.fixture(scope="module", params=[0, 1])
def town(request):
    """64 plots. Each may have a true building, and a predicted one that lies up to 5 pixels off it."""
    rng = np.random.default_rng(request.param)
    corners = np.mgrid[:8, :8].reshape(2, -1).T * 25 + 1
    true = rng.choice(5, 64, p=[0.1, 0.4, 0.2, 0.15, 0.15])
    predicted = np.where(rng.random(64) < 0.65, true, rng.integers(5, size=64))
    shifted_corners, sizes = corners + rng.integers(6, size=(64, 2)), rng.integers(8, 18, 64)
    probabilities, detection_scores = (
        np.clip((predicted >= 3) * 0.4 + rng.random(64) * 0.6, 0, 1),
        rng.random(64),
    )
    plots = np.zeros((2, 64, SIZE_PX, SIZE_PX), bool)
    for index, (origins, codes) in enumerate(((corners, true), (shifted_corners, predicted))):
        for plot, ((x, y), size) in enumerate(zip(origins, sizes)):
            plots[index, plot, y : y + size, x : x + size] = codes[plot] > 0
    boxes = [shapely.box(*origins.T, *(origins.T + sizes)) for origins in (corners, shifted_corners)]
    grid, is_detected = Grid(CRS(32631), Affine(0.5, 0, 0, 0, -0.5, 0), SIZE_PX, SIZE_PX), predicted > 0
    frame = shapely.box(0, 0, SIZE_PX, SIZE_PX)
    sample = EvaluationSample(
        "",
        grid,
        frame,
        boxes[1][is_detected],
        predicted[is_detected],
        probabilities[is_detected],
        detection_scores[is_detected],
        boxes[0][true > 0],
        true[true > 0],
        True,
        None,
    )
    pixels = [np.tensordot(codes, plots[index], 1).ravel() for index, codes in enumerate((true, predicted))]
    return (
        sample,
        counting.count_confusion(sample),
        true,
        predicted,
        np.where(is_detected, probabilities, np.nan),
        pixels,
        plots,
        detection_scores,
    )


def test_pixel_scores_and_the_xview2_score(town):
    _, counts, *_, (true, predicted), _, _ = town
    actual, outline = scores.compute_pixel_metrics(counts), metrics.f1_score(true > 0, predicted > 0)
    assert scores.compute_outline_metrics(counts)["area F1"] == pytest.approx(outline)
    assert actual["damaged pixel F1"] == pytest.approx(metrics.f1_score(true >= 3, predicted >= 3))
    grades = metrics.f1_score(true[true > 0], predicted[true > 0], labels=[1, 2, 3, 4], average=None)
    assert actual["xView2 score"] == pytest.approx(0.3 * outline + 0.7 * 4 / (1 / grades).sum(), abs=1e-4)
    assert np.array_equal(counts.pixels[:5, :5], metrics.confusion_matrix(true, predicted))


def test_strata_metrics_match_sklearn(town):
    _, counts, true, predicted, _, pixels, _, _ = town
    for matrix, true_and_predicted in (
        (counts.pixels, pixels),
        (scores.compute_building_matrix(counts), (true, predicted)),
    ):
        first, second = (
            np.array([0, 1, 1, 2, 3])[index][true_and_predicted[0] > 0] for index in true_and_predicted
        )
        actual, iou = (
            scores.compute_strata_metrics(matrix),
            metrics.jaccard_score(first, second, labels=[1, 2, 3], average=None),
        )
        macro = metrics.precision_recall_fscore_support(first, second, labels=[1, 2, 3], average="macro")[:3]
        expected = [
            metrics.accuracy_score(first, second),
            *macro,
            metrics.cohen_kappa_score(first, second),
            *iou,
            iou.mean(),
            iou[1:].mean(),
        ]
        assert list(actual.values()) == pytest.approx(expected)


def test_building_scores_calibration_and_counts(town):
    _, counts, true, predicted, probabilities, _, plots, _ = town
    actual, exists, is_matched = scores.compute_damage_metrics(counts), true > 0, (true > 0) & (predicted > 0)
    assert actual["damaged F1"] == pytest.approx(metrics.f1_score(true[exists] >= 3, predicted[exists] >= 3))
    fractions, means = calibration_curve(
        true[is_matched] >= 3, probabilities[is_matched], n_bins=10, strategy="uniform"
    )
    sizes = np.histogram(probabilities[is_matched], 10, (0, 1))[0]
    assert actual["calibration error"] == pytest.approx(
        np.average(np.abs(fractions - means), weights=sizes[sizes > 0])
    )
    shared, either = (plots[0] & plots[1]).sum((1, 2)), (plots[0] | plots[1]).sum((1, 2))
    assert counts.matched == (2 * shared > either).sum()
    by_density, small, *_ = scores.count_deviations(counts)
    assert (by_density["from"], by_density["deviation"]) == (
        50,
        pytest.approx((predicted > 0).sum() / exists.sum() - 1),
    )
    assert small["true"] == np.count_nonzero(exists & (plots[0].sum((1, 2)) < 200))


def test_coco_metrics_match_pycocotools(town):
    _, counts, true, predicted, _, _, plots, detection_scores = town
    actual = scores.compute_coco_metrics(counts)
    for label, categories in (("mask", [0, 1, 1, 1, 1]), ("graded mask", [0, 1, 1, 2, 2])):
        truth, detections = (
            [
                {
                    "id": plot + 1,
                    "image_id": 1,
                    "category_id": categories[code],
                    "iscrowd": 0,
                    "score": detection_scores[plot],
                    "area": int(plots[index, plot].sum()),
                    "segmentation": masks.encode(np.asfortranarray(plots[index, plot], np.uint8)),
                }
                for plot, code in enumerate(codes)
                if code
            ]
            for index, codes in enumerate((true, predicted))
        )
        reference = COCO()
        reference.dataset = {
            "info": {},
            "images": [{"id": 1, "height": SIZE_PX, "width": SIZE_PX}],
            "annotations": truth,
            "categories": [{"id": 1}, {"id": 2}],
        }
        reference.createIndex()
        evaluator = COCOeval(reference, reference.loadRes(copy.deepcopy(detections)), "segm")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        assert [actual[f"{label} {name}"] for name in ("AP", "AP50", "AR")] == pytest.approx(
            evaluator.stats[[0, 1, 8]]
        )


def test_blocks_do_not_change_the_counts(town, monkeypatch):
    monkeypatch.setattr(counting, "BLOCK_PX", 64)
    sample, single_block = town[:2]
    many_blocks = counting.count_confusion(sample)
    assert (many_blocks.matched, many_blocks.areas_m2, many_blocks.pixels.tolist()) == (
        single_block.matched,
        single_block.areas_m2,
        single_block.pixels.tolist(),
    )
    assert np.sum(many_blocks.blocks, 0).tolist() == list(single_block.blocks[0])


def test_a_result_against_polygons_and_points(scene, detected, supplied, tmp_path):
    houses, truth = read_truth(scene)
    workbook_path, figure_path = tmp_path / "scores.xlsx", tmp_path / "picture.png"
    assert_cli_succeeds(
        "evaluate",
        detected.path,
        "--labels",
        scene.truth,
        "--label-field",
        "truth",
        "--post",
        scene.post,
        "--out",
        workbook_path,
        "--picture",
        figure_path,
    )
    names, values = openpyxl.load_workbook(workbook_path)["scores"].values
    actual = dict(zip(names, values))
    assert (actual["buildings"], actual["found"], actual["building F1"]) == (
        len(houses),
        len(detected.shapes),
        pytest.approx(1, abs=0.03),
    )
    assert Image.open(figure_path).width > 2700

    points = write_layer(tmp_path / "points.gpkg", shapely.centroid(houses[:30]), truth=truth[:30].tolist())
    assert_cli_succeeds(
        "evaluate",
        supplied.path,
        "--labels",
        points,
        "--label-field",
        "truth",
        "--out",
        tmp_path / "scores.json",
    )
    (actual,) = json.loads((tmp_path / "scores.json").read_text())["scores"]
    assert actual["damaged F1"] == pytest.approx(
        metrics.f1_score(np.isin(truth[:30], ["major", "destroyed"]), supplied.damaged[:30]), abs=1e-4
    )
    assert not {"area F1", "mask AP", "xView2 score"} & set(actual)
    far = write_layer(tmp_path / "far.gpkg", [shapely.box(0, 0, 9, 9)])
    assert "No reference building" in assert_cli_rejects("evaluate", detected.path, "--labels", far)


def test_a_model_against_a_data_set_by_event(events, tmp_path):
    assert_cli_succeeds("evaluate", events, "--buildings", "supplied", "--out", tmp_path / "scores.json")
    rows = {row["event"]: row for row in json.loads((tmp_path / "scores.json").read_text())["scores"]}
    assert list(rows) == ["quake", "storm", "town", "all events"]
    assert rows["all events"]["damaged"] == rows["quake"]["damaged"] + rows["storm"]["damaged"]
    assert (rows["storm"]["mask AP"], "damaged F1" in rows["town"]) == (1, False)
