"""Temporary storage of all predictions, so that inference finishes before the result is written."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..domain.schema import Field
from ..grading.arrow_schema import EMBEDDING_FIELD, LayerDefinition
from ..io.atomic_write import create_write_error
from ..store.creation import create_embedding_database, insert_embeddings


@dataclass(frozen=True)
class SpooledPredictions:
    """The predictions of one run, on disk."""

    layer: LayerDefinition
    rows_path: Path  # An Arrow IPC stream in `layer.schema`.
    embeddings_path: Path  # An SQLite database with the table `features`.


def spool_predictions(
    tables: Iterable[pa.Table], layer: LayerDefinition, directory: Path, output_path: Path
) -> SpooledPredictions:
    """Write `tables` to two files in `directory`, holding one table in memory at a time.

    Args:
        tables: Rows in `layer.schema`, with the column `EMBEDDING_FIELD`. Its exceptions pass unchanged.
        layer: The definition of the layer `buildings`.
        directory: An existing directory, which the caller deletes.
        output_path: The result, for error messages.

    Raises:
        InputError: A file cannot be written.
    """
    spooled = SpooledPredictions(layer, directory / "predictions.arrow", directory / "embeddings.sqlite")
    with _translate_write_errors(output_path):
        database = create_embedding_database(spooled.embeddings_path)
    with closing(database):
        with _translate_write_errors(output_path):
            file = pa.OSFile(str(spooled.rows_path), "w")
        try:
            with _translate_write_errors(output_path):
                writer = pa.ipc.new_stream(file, layer.schema)
            for table in tables:
                embeddings = zip(
                    table[Field.BUILDING_ID].to_pylist(), table[EMBEDDING_FIELD.name].to_pylist()
                )
                with _translate_write_errors(output_path):
                    writer.write_table(table.drop_columns(EMBEDDING_FIELD.name))
                    insert_embeddings(database, embeddings)
            with _translate_write_errors(output_path):
                writer.close()
                file.close()
                database.commit()
        finally:
            with suppress(OSError):  # It must not replace an exception that is being raised.
                file.close()
    return spooled


@contextmanager
def _translate_write_errors(output_path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise create_write_error(output_path, error) from error
