"""Commands for sharing the review of a result."""

from typing import Annotated

import typer
from typer import Argument, Option

from ..domain.edits import Row
from ..protocol.option_help import Help
from ..protocol.options import MergeOptions, SplitOptions
from .arguments import Result
from .console import print_written, show_progress

app = typer.Typer()


@app.command()
def split(
    result: Result,
    parts: Annotated[int, Option(help=Help.PARTS)] = SplitOptions.parts,
    out: Annotated[
        str | None, Option(metavar="DIRECTORY", help="The default is the result's directory.")
    ] = None,
) -> None:
    """Divide a result among colleagues."""
    from ..results.split import split_result

    with show_progress() as emit_message:
        print_written(split_result(SplitOptions(result, parts, out), emit_message))


@app.command()
def merge(
    result: Result, others: Annotated[list[str], Argument(metavar="OTHER.gpkg...", help=Help.OTHER)]
) -> None:
    """Merge colleagues' reviews into a result, and list the disagreements."""
    from ..results.merge import merge_results

    for other in others:
        with show_progress() as emit_message:
            edit = merge_results(MergeOptions(result, other), emit_message)
        print(edit.summary)
        for disagreement in edit.disagreements:
            print(f"  {_format_disagreement(disagreement)}")


def _format_disagreement(row: Row) -> str:
    def format_value(value: str, reviewer: str | None) -> str:
        return f"{value} ({reviewer})" if reviewer else value

    location = "Not merged"
    if row["building_id"] is not None:
        location = f"Building {row['building_id']} at {row['latitude']}, {row['longitude']}"
    local = format_value(row["ours"], row["our_reviewer"])
    remote = format_value(row["theirs"], row["their_reviewer"])
    return f"{location}: {local} against {remote}"
