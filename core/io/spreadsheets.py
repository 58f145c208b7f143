"""CSV and XLSX writers that never let a user's text be interpreted as a formula."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from ..errors import OutputError

FORMULA_START = r"^(\s*[=+@-]|[\t\r])"
MAX_ROW_COUNT = 1_048_575
MAX_COLUMN_WIDTH = 100
MAX_CELL_CHARACTERS = 32_767


def convert_to_text(table: pa.Table, keep_dates: bool = False) -> pa.Table:
    """Convert to text every column that is not a number, a boolean, text or, with `keep_dates`, a date."""
    type_predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_string)
    columns = [
        column
        if any(predicate(column.type) for predicate in type_predicates)
        or (keep_dates and column.type == pa.date32())
        else pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
        for column in table.columns
    ]
    return pa.table(columns, table.schema.names)


def write_csv(path: Path, table: pa.Table) -> None:
    """Write UTF-8 CSV. Cells have no type, so text that starts like a formula gets a leading apostrophe."""

    def escape_formulas(text: pa.Array) -> pa.Array:
        return (
            pc.replace_substring_regex(text, FORMULA_START, r"'\1") if pa.types.is_string(text.type) else text
        )

    names = escape_formulas(pa.array(table.schema.names)).to_pylist()
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # Without it, Excel does not decode the file as UTF-8.
        pyarrow.csv.write_csv(
            pa.table(list(map(escape_formulas, convert_to_text(table).columns)), names), file
        )


def write_xlsx(
    path: Path,
    sheets: Mapping[str, pa.Table],
    write_cover: Callable[[xlsxwriter.Workbook], None] | None = None,
) -> None:
    """Write one worksheet for each entry of `sheets`, after any that `write_cover` adds.

    Raises:
        OutputError: A table has too many rows.
    """
    if (row_count := max(map(len, sheets.values()))) > MAX_ROW_COUNT:
        raise OutputError(
            f"A workbook holds at most {MAX_ROW_COUNT:,} rows; got {row_count:,}. Export to CSV."
        )
    options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "tmpdir": str(path.parent),
        "use_zip64": True,
    }
    try:
        with xlsxwriter.Workbook(path, options) as workbook:
            if write_cover:
                write_cover(workbook)
            for name, table in sheets.items():
                _write_worksheet(
                    workbook.add_worksheet(name), convert_to_text(table), workbook.add_format({"bold": True})
                )
    except FileCreateError as error:
        raise error.args[0] from None


def _write_worksheet(sheet: xlsxwriter.worksheet.Worksheet, table: pa.Table, header_format: object) -> None:
    writers = []
    for index, field in enumerate(table.schema):
        is_text = pa.types.is_string(field.type)
        # `write` would guess, and take some text for a formula or a link.
        write_non_text = sheet.write_boolean if pa.types.is_boolean(field.type) else sheet.write_number
        writers.append(sheet.write_string if is_text else write_non_text)
        max_length = is_text and pc.max(pc.utf8_length(table[index])).as_py()
        if max_length and max_length > MAX_CELL_CHARACTERS:
            count = pc.sum(pc.greater(pc.utf8_length(table[index]), MAX_CELL_CHARACTERS)).as_py()
            warnings.warn(
                f"{count:,} values of the field '{field.name}' were truncated to {MAX_CELL_CHARACTERS:,} "
                "characters, the limit of an XLSX cell. Export to CSV or GeoPackage to keep them whole.",
                stacklevel=1,
            )
        sheet.set_column(index, index, min(max(len(field.name), max_length or 9) + 2, MAX_COLUMN_WIDTH))
        sheet.write_string(0, index, field.name, header_format)
    sheet.freeze_panes(1, 0)
    rows = (
        row for batch in table.to_batches(10_000) for row in zip(*(column.to_pylist() for column in batch))
    )
    for row_index, row in enumerate(rows, 1):
        for index, value in enumerate(row):
            if value is not None:
                writers[index](row_index, index, value)
