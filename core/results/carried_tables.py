"""Carrying fields, observations and user layers over to a reassessment, before its triggers exist."""

from __future__ import annotations

import sqlite3

import shapely

from ..domain.schema import Field, Layer
from ..store.carry_over import (
    Observation,
    add_supplied_field,
    read_observations,
    write_field_values,
    write_observations,
)
from ..store.database import Writer, open_for_reading
from ..store.sql import add_column
from ..store.user_fields import INHERITED_VALUES, SUPPLIED_VALUES, list_user_fields, read_values, store_values
from ..store.user_layers import copy_user_layers
from .review_transfer import CarryOver


def carry_tables(database: sqlite3.Connection, carried: CarryOver) -> list[str]:
    """Complete the new result `database`, and return a description of each conflict between field values."""
    writer, history = Writer(database), carried.history
    deleted_ids = set(carried.log[Field.BUILDING_ID].to_pylist()) - {
        row[Field.BUILDING_ID] for row in history.rows
    }
    new_ids = {
        history.rows[index][Field.BUILDING_ID]: new_id for index, new_id in carried.id_by_index.items()
    }
    writer.insert(
        "original_outlines",
        (
            {Field.BUILDING_ID: building_id, Field.GEOMETRY: shapely.to_wkb(geometry, flavor="iso").hex()}
            for building_id, geometry in history.original_outlines.items()
            if geometry and (building_id in new_ids or building_id in deleted_ids)
        ),
    )
    conflicts = _carry_fields(database, carried)
    with open_for_reading(history.path) as source:
        _carry_observations(source, database, carried, new_ids)
        copy_user_layers(source, database)
    return conflicts


def _carry_observations(
    source: sqlite3.Connection, database: sqlite3.Connection, carried: CarryOver, new_ids: dict[int, int]
) -> None:
    observations = []
    for previous in read_observations(source):
        if previous.building_id not in new_ids:
            continue
        building_id, date = new_ids[previous.building_id], previous.image_date or carried.default_date
        observation = previous._replace(building_id=building_id, image_date=date)
        current = carried.model_observations.get(building_id)
        is_current = current is not None and current[Field.IMAGE_DATE] == date
        if not previous.reviewed and (is_current or not date):
            continue
        if current and is_current:
            observation = observation._replace(
                model_grade=current[Field.MODEL_GRADE], p_damaged=current[Field.P_DAMAGED]
            )
        elif current and (date or "") > (current[Field.IMAGE_DATE] or ""):
            # The triggers take the last observation with a model's grade as that of the current imagery.
            observation = observation._replace(model_grade=None, p_damaged=None)
        observations.append(observation)
    write_observations(database, observations, replace=True)
    predicted = (
        Observation(
            building_id,
            row[Field.IMAGE_DATE],
            row[Field.MODEL_GRADE],
            row[Field.MODEL_GRADE],
            row[Field.P_DAMAGED],
        )
        for building_id, row in carried.model_observations.items()
    )
    write_observations(database, predicted, replace=False)


def _carry_fields(database: sqlite3.Connection, carried: CarryOver) -> list[str]:
    history, conflicts = carried.history, []
    supplied_fields = {name.lower() for name in list_user_fields(database)}
    supplied_values = read_values(database, SUPPLIED_VALUES)
    for name, column_type in history.field_types.items():
        key = name.lower()
        if key not in supplied_fields:
            add_column(database, Layer.BUILDINGS, name, column_type)
        changes = []
        for index, building_id in carried.id_by_index.items():
            value, baseline = history.get_values(index)[key], history.get_supplied_values(index).get(key)
            supplied = supplied_values.get(building_id, {}).get(key)
            has_source = key in supplied_fields and index not in carried.appended
            if value == supplied or (has_source and value == baseline):
                continue
            changes.append((value, building_id))
            if supplied not in (None, baseline):
                conflicts.append(
                    f"Building {building_id}, field '{name}': {value!r} is kept; "
                    f"the footprints have {supplied!r}."
                )
        write_field_values(database, Layer.BUILDINGS, name, changes)
        if key in history.supplied_fields and key not in supplied_fields:
            _carry_baseline(database, carried, name)
    store_values(database, INHERITED_VALUES, list_user_fields(database))
    return conflicts


def _carry_baseline(database: sqlite3.Connection, carried: CarryOver, name: str) -> None:
    """Keep the supplied values of a field that the new run lacks, so that they do not count as edits."""
    values = [
        (carried.history.get_supplied_values(index).get(name.lower()), building_id)
        for index, building_id in carried.id_by_index.items()
    ]
    add_supplied_field(database, name, values)
