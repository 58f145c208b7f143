"""`bda evaluate`: every metric, by event and overall."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..datasets.discovery import find_tiles, select_held_out_tiles
from ..datasets.label_layers import LabelLayer
from ..errors import InputError
from ..io.atomic_write import check_output, write_atomically
from ..io.spreadsheets import write_xlsx
from ..protocol.messages import EvaluationResult, MessageCallback, Progress
from ..protocol.options import SUPPLIED, EvaluateOptions, MethodOptions
from ..results.reader import read_result
from . import metrics
from .comparison_figure import draw_comparison
from .confusion import ConfusionCounts, count_confusion
from .samples import EvaluationSample, assess_labelled_tiles, create_sample_from_result

OVERALL = "all events"

Tables = dict[str, list[dict[str, Any]]]


def run_evaluation(options: EvaluateOptions, emit_message: MessageCallback) -> EvaluationResult:
    """Score a result against labels, or a model on labelled tiles, and write the requested outputs."""
    for name, suffixes in ((options.out, (".xlsx", ".json")), (options.picture, (".png",))):
        if name:
            check_output(Path(name), suffixes, options.overwrite)
    by_event: dict[str, ConfusionCounts] = defaultdict(ConfusionCounts)
    figure, max_building_count = None, 0
    for sample in _iterate_samples(options, emit_message):
        by_event[sample.event].add(count_confusion(sample))
        if options.picture and len(sample.true_shapes) > max_building_count:
            figure, max_building_count = draw_comparison(sample), len(sample.true_shapes)
    if not any(counts.buildings for counts in by_event.values()):
        raise InputError(
            "No reference building lies on the ground that was assessed. Check the labels' place and CRS."
        )
    if len(by_event) > 1:
        for counts in list(by_event.values()):
            by_event[OVERALL].add(counts)
    tables = create_tables(by_event)
    with ExitStack() as outputs:
        if options.out:
            temporary_path = outputs.enter_context(write_atomically(Path(options.out)))
            emit_message(Progress("Writing", 0))
            if temporary_path.suffix.lower() == ".json":
                temporary_path.write_text(json.dumps(tables, indent=1), "utf-8")
            else:
                write_xlsx(
                    temporary_path, {name: _to_arrow_table(rows) for name, rows in tables.items() if rows}
                )
        if options.picture and figure:
            figure.save(outputs.enter_context(write_atomically(Path(options.picture))), "PNG")
    return EvaluationResult(
        {row["event"]: {name: row[name] for name in row if name != "event"} for row in tables["scores"]}
    )


def create_tables(by_event: Mapping[str, ConfusionCounts]) -> Tables:
    """Return the workbook's tables by name, as lists of rows. The names and keys are a public format."""
    tables: Tables = defaultdict(list)
    for event, counts in by_event.items():
        damage = {
            ("graded " if name == "buildings" else "") + name: value
            for name, value in metrics.compute_damage_metrics(counts).items()
        }
        all_metrics = {
            **metrics.compute_outline_metrics(counts),
            **damage,
            **metrics.compute_pixel_metrics(counts),
            **metrics.compute_coco_metrics(counts),
        }
        rows_by_table: dict[str, Iterable[Mapping[str, Any]]] = {
            "scores": [all_metrics],
            "STRATA by pixel": [metrics.compute_strata_metrics(counts.pixels)],
            "STRATA by building": [metrics.compute_strata_metrics(metrics.compute_building_matrix(counts))],
            "confusion by pixel": metrics.create_confusion_rows(counts.pixels),
            "confusion by building": metrics.create_confusion_rows(metrics.compute_building_matrix(counts)),
            "count deviation": metrics.count_deviations(counts),
            "calibration": metrics.compute_calibration_table(counts),
        }
        for name, rows in rows_by_table.items():
            tables[name] += [
                {"event": event, **{key: _to_json_value(value) for key, value in row.items()}}
                for row in rows
                if row
            ]
    return tables


def _iterate_samples(options: EvaluateOptions, emit_message: MessageCallback) -> Iterable[EvaluationSample]:
    if not Path(options.subject).is_dir():
        if not options.labels:
            raise InputError("Give the reference to score the result against (--labels and --label-field).")
        label_layer = LabelLayer.read(options.labels, options.label_field, options.label_map, graded=False)
        result = read_result(options.subject)
        return [
            create_sample_from_result(
                result, label_layer, list(options.imagery), options.unmarked_intact, emit_message
            )
        ]
    files = find_tiles(Path(options.subject))
    tiles = select_held_out_tiles(files, options.only) if options.only else dict.fromkeys(files, 0)
    supplied = options.buildings == SUPPLIED
    method_options = {
        name: getattr(options, name)
        for name in ("model", "fusion", "sam3", "settings", "device", "flips", "thresholds")
    }
    base = MethodOptions(
        **method_options, buildings=MethodOptions.buildings if supplied else options.buildings
    )
    return assess_labelled_tiles(tiles, base, supplied, not options.post_only, emit_message)


def _to_json_value(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return round(value, 4) if isinstance(value, float) else value


def _to_arrow_table(rows: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})
