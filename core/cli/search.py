"""The command that lists events and acquisitions."""

from collections.abc import Sequence
from typing import Annotated

import typer
from typer import Option

from ..protocol.option_help import Help
from ..protocol.options import SearchOptions
from ..protocol.search_results import SearchResult
from .arguments import Catalogs, Event, EventDate, create_options
from .console import show_progress

app = typer.Typer()


@app.command("search")
def search_imagery(
    event: Event = None,
    aoi: Annotated[str | None, Option(metavar="FILE", help=Help.SEARCH_AOI)] = None,
    event_date: EventDate = None,
    catalogs: Catalogs = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """List disaster events, or the imagery of an area."""
    options = create_options(SearchOptions, locals())
    from ..pipeline.remote_session import run_search

    with show_progress() as emit_message:
        result = run_search(options, emit_message)
    if as_json:
        print(result.to_json())
    elif aoi and not result.is_ambiguous:
        _print_acquisitions(result)
    else:
        if result.is_ambiguous:
            print(f"{len(result.events)} events match. Give --event one complete name.")
        _print_table(("Event", "Date", "Source"), [(e.name, e.date, e.service) for e in result.events])


def _print_acquisitions(result: SearchResult) -> None:
    if not result.acquisitions:
        print("No acquisitions intersect the AOI.")
        return

    def format_number(value: float | None, template: str) -> str | None:
        return None if value is None else template.format(value)

    _print_table(
        ("Acquisition", "Date", "Phase", "Resolution", "Cloud", "Off nadir", "Coverage", "Licence", "Source"),
        [
            (
                acquisition.id,
                acquisition.date,
                acquisition.phase,
                format_number(acquisition.resolution_m, "{:.2f} m"),
                format_number(acquisition.cloud_percent, "{:.0f}%"),
                format_number(acquisition.off_nadir_degrees, "{:.0f} deg"),
                f"{acquisition.coverage:.1%}",
                acquisition.licence,
                acquisition.service,
            )
            for acquisition in result.acquisitions
        ],
    )


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    table = [list(header), *([cell or "unknown" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
