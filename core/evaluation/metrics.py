"""Metrics and tables from confusion counts. A metric that the labels cannot give is omitted."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from sklearn.metrics import roc_auc_score

from ..array_types import Array, Mask
from ..datasets.reader import DAMAGED_CODES, Code
from ..domain.grades import SCALE, THREE_GRADE_SCALE
from .confusion import CODE_COUNT, ConfusionCounts

Metrics = dict[str, float]
Groups = Sequence[Sequence[int]]

INTACT_CODES = (Code.NO_DAMAGE, Code.MINOR, Code.INTACT)
FOUR_CLASSES: Groups = [[code] for code in (Code.NO_DAMAGE, Code.MINOR, Code.MAJOR, Code.DESTROYED)]
THREE_CLASSES: Groups = [INTACT_CODES, [Code.MAJOR], [Code.DESTROYED]]
TWO_CLASSES: Groups = [INTACT_CODES, [code for code in DAMAGED_CODES if code < CODE_COUNT]]
CODE_NAMES = ["background", *(grade.name for grade in SCALE), "no grade", "major or destroyed", "intact"]
XVIEW2_LOCALISATION_WEIGHT = 0.3
CALIBRATION_BINS = 10
DENSITIES = (0, 10, 50, 200)  # Buildings in a block of 1024 px.
SIZES_M2 = (0, 50, 150, 500)
MAX_DETECTIONS = 5000  # Per block. COCO's limit of 100 would drop most of a town.


def compute_building_matrix(counts: ConfusionCounts) -> Array:
    """Return building counts of (CODE_COUNT, CODE_COUNT), true by predicted code."""
    matrix = np.zeros((CODE_COUNT, CODE_COUNT), np.int64)
    np.add.at(
        matrix, tuple(np.array([building[:2] for building in counts.buildings], int).reshape(-1, 2).T), 1
    )
    return matrix


def group_confusion(matrix: Array, groups: Groups) -> Array:
    """Sum `matrix` into (groups, groups + 1). The last column counts predictions that are in no group."""
    rows = np.array([matrix[list(group)].sum(0) for group in groups])
    inside = np.column_stack([rows[:, list(group)].sum(1) for group in groups])
    return np.column_stack([inside, rows.sum(1) - inside.sum(1)])


def compute_class_metrics(table: Array) -> tuple[Array, Array, Array, Array]:
    """Return the precision, recall, F1 and IoU of each class."""
    true_positives, true, predicted = table.diagonal(), table.sum(1), table.sum(0)[: len(table)]
    precision, recall, f1, iou = (
        numerator / np.maximum(denominator, 1)
        for numerator, denominator in (
            (true_positives, predicted),
            (true_positives, true),
            (2 * true_positives, true + predicted),
            (true_positives, true + predicted - true_positives),
        )
    )
    return precision, recall, f1, iou


def compute_strata_metrics(matrix: Array) -> Metrics:
    """Return the metrics of STRATA's workbook: three classes, without the background."""
    table = group_confusion(matrix, THREE_CLASSES).astype(float)
    if not (total := table.sum()):
        return {}
    precision, recall, f1, iou = compute_class_metrics(table)
    accuracy, chance_agreement = table.trace() / total, table.sum(1) @ table.sum(0)[:3] / total**2
    return {
        "accuracy": accuracy,
        "macro precision": precision.mean(),
        "macro recall": recall.mean(),
        "macro F1": f1.mean(),
        "kappa": (accuracy - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else 0.0,
        **{f"IoU {grade.name}": value for grade, value in zip(THREE_GRADE_SCALE, iou)},
        "mean IoU": iou.mean(),
        "rare mean IoU": iou[1:].mean(),
    }


def compute_outline_metrics(counts: ConfusionCounts) -> Metrics:
    """Return the building counts, the F1 of area, and the F1 of separate buildings at IoU 0.5."""
    true, detected = map(len, counts.areas_m2)
    if not true:
        return {}
    pixels = counts.pixels
    area_f1 = 2 * pixels[1:, 1:].sum() / (pixels[1:].sum() + pixels[:, 1:].sum())
    return {
        "buildings": true,
        "found": detected,
        "area F1": area_f1,
        "footprint recall": counts.matched / true,
        "building F1": 2 * counts.matched / (true + detected),
    }


def compute_damage_metrics(counts: ConfusionCounts) -> Metrics:
    """Return metrics by building. One that is missed or not assessed counts as not predicted damaged."""
    true, predicted, probabilities = _select_graded(counts)
    if not len(true):
        return {}
    metrics: Metrics = {
        "buildings": len(true),
        "damaged": int(true.sum()),
        "called damaged": int(predicted.sum()),
    }
    if true.any():
        metrics["damaged F1"] = 2 * (true & predicted).sum() / (true.sum() + predicted.sum())
    if 0 < true.sum() < len(true):
        metrics["AUROC"] = roc_auc_score(true, np.nan_to_num(probabilities))
    if not np.isnan(probabilities).all():
        metrics["calibration error"] = compute_calibration_error(true, probabilities)
    four = group_confusion(compute_building_matrix(counts), FOUR_CLASSES)
    if four.sum() and not compute_building_matrix(counts)[:, Code.INTACT].any():
        metrics["macro F1 of the labelled grades"] = compute_class_metrics(four)[2][four.sum(1) > 0].mean()
    return metrics


def compute_pixel_metrics(counts: ConfusionCounts) -> Metrics:
    """Return the F1 of each class by pixel, and the xView2 score."""
    two, four = group_confusion(counts.pixels, TWO_CLASSES), group_confusion(counts.pixels, FOUR_CLASSES)
    if not two.sum():
        return {}
    # Insta-BDA's are over the whole image, so a false building counts against its class.
    two_with_background = np.vstack(
        [two, [*(counts.pixels[0, list(group)].sum() for group in TWO_CLASSES), 0]]
    )
    metrics = dict(
        zip(("intact pixel F1", "damaged pixel F1"), compute_class_metrics(two_with_background)[2])
    )
    if four.sum() and not counts.pixels[:, Code.INTACT].any():
        f1 = compute_class_metrics(four)[2]
        metrics |= {f"{grade.name} pixel F1": value for grade, value in zip(SCALE, f1)}
        harmonic = len(f1) / (1 / (f1 + 1e-6)).sum()
        metrics["xView2 score"] = (
            XVIEW2_LOCALISATION_WEIGHT * compute_outline_metrics(counts)["area F1"]
            + (1 - XVIEW2_LOCALISATION_WEIGHT) * harmonic
        )
    return metrics


def create_coco_documents(
    counts: ConfusionCounts, classes: Groups
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return COCO's ground truth and detections. A label that fits no class is a crowd region."""
    images = []
    truths: list[dict[str, Any]] = []
    detections: list[dict[str, Any]] = []
    category_ids = range(1, len(classes) + 1)
    for index, block in enumerate(counts.masks, 1):
        height, width = (block[0] or block[1])[0]["segmentation"]["size"]
        images.append({"id": index, "height": height, "width": width})
        for masks, output in zip(block, (truths, detections)):
            for mask in masks:
                categories_of_mask = [
                    category for category, codes in zip(category_ids, classes) if mask["code"] in codes
                ]
                for category in categories_of_mask or (category_ids if output is truths else ()):
                    identifiers = {"id": len(output) + 1, "image_id": index, "category_id": category}
                    output.append({**mask, **identifiers, "iscrowd": int(not categories_of_mask)})
    categories = [{"id": category, "name": str(category)} for category in category_ids]
    return {"images": images, "annotations": truths, "categories": categories}, detections


def compute_coco_metrics(counts: ConfusionCounts) -> Metrics:
    """Return COCO metrics for outlines, for intact against damaged, and for the BRIGHT challenge's three
    grades.
    """
    metrics: Metrics = {}
    for classes, label in (
        ([range(CODE_COUNT)], "mask"),
        (TWO_CLASSES, "graded mask"),
        (THREE_CLASSES, "three-grade mask"),
    ):
        truth, detections = copy.deepcopy(create_coco_documents(counts, classes))
        present = sorted(
            {
                annotation["category_id"] - 1
                for annotation in truth["annotations"]
                if not annotation["iscrowd"]
            }
        )
        if not present:
            continue
        precision, recall = np.zeros((1, 1, len(classes))), np.zeros((1, len(classes)))
        if detections:
            reference = COCO(truth)
            evaluator = COCOeval_faster(
                reference, reference.loadRes(detections), "segm", print_function=lambda *_: None
            )
            evaluator.params.maxDets = [MAX_DETECTIONS]
            evaluator.evaluate()
            evaluator.accumulate()
            precision, recall = evaluator.eval["precision"][..., 0, -1], evaluator.eval["recall"][..., 0, -1]
        for name, array in (("AP", precision), ("AP50", precision[0]), ("AR", recall)):
            metrics[f"{label} {name}"] = float(array[..., present].mean())
        if classes is THREE_CLASSES:
            metrics |= {
                f"{THREE_GRADE_SCALE[category].name} AP": float(precision[..., category].mean())
                for category in present
            }
    return metrics


def compute_calibration_error(true: Mask, probabilities: Array) -> float:
    """Return the expected calibration error. Both arguments are (buildings,)."""
    table = _compute_reliability(true, probabilities)
    errors = [abs(row["mean p_damaged"] - row["share damaged"]) for row in table]
    return float(np.average(errors, weights=[row["buildings"] for row in table]))


def compute_calibration_table(counts: ConfusionCounts) -> list[dict[str, Any]]:
    """Return one row for each probability bin that holds a building."""
    true, _, probabilities = _select_graded(counts)
    return _compute_reliability(true, probabilities)


def _compute_reliability(true: Mask, probabilities: Array) -> list[dict[str, Any]]:
    bins = np.minimum(np.floor(probabilities * CALIBRATION_BINS), CALIBRATION_BINS - 1)
    return [
        {
            "from": index / CALIBRATION_BINS,
            "buildings": int(inside.sum()),
            "mean p_damaged": probabilities[inside].mean(),
            "share damaged": true[inside].mean(),
        }
        for index in range(CALIBRATION_BINS)
        if (inside := bins == index).any()
    ]


def count_deviations(counts: ConfusionCounts) -> Iterator[dict[str, Any]]:
    """Yield the relative error of the building count, by building density and by building area."""
    true, detected = np.array(counts.blocks, int).reshape(-1, 2).T
    by_density = [
        np.bincount(np.digitize(true, DENSITIES[1:]), values, len(DENSITIES)) for values in (true, detected)
    ]
    by_size = [
        np.bincount(np.digitize(areas, SIZES_M2[1:]), minlength=len(SIZES_M2)) for areas in counts.areas_m2
    ]
    for category, starts, true_and_detected in (
        ("buildings in a block", DENSITIES, by_density),
        ("area in m²", SIZES_M2, by_size),
    ):
        for start, true_count, detected_count in zip(starts, *true_and_detected):
            if true_count:
                yield {
                    "by": category,
                    "from": start,
                    "true": int(true_count),
                    "found": int(detected_count),
                    "deviation": detected_count / true_count - 1,
                }


def create_confusion_rows(matrix: Array) -> list[dict[str, Any]]:
    """Return the non-empty rows of a confusion matrix, keyed by class name."""
    return [
        {"true": name, **dict(zip(CODE_NAMES, row.tolist()))}
        for name, row in zip(CODE_NAMES, matrix)
        if row.any()
    ]


def _select_graded(counts: ConfusionCounts) -> tuple[Array, Array, Array]:
    true, predicted, probabilities = (
        np.array([building for building in counts.buildings if building[0] != Code.UNGRADED], float)
        .reshape(-1, 3)
        .T
    )
    return np.isin(true, DAMAGED_CODES), np.isin(predicted, DAMAGED_CODES), probabilities
