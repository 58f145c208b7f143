"""The command that scores results and models."""

from typing import Annotated

import typer
from typer import Argument, Option

from ..protocol.option_help import Help
from ..protocol.options import BUILDING_SOURCES, SUPPLIED, EvaluateOptions
from .arguments import (
    Device,
    Flips,
    Fusion,
    LabelField,
    LabelMap,
    Model,
    Replace,
    Sam3,
    Settings,
    Thresholds,
    UnmarkedIntact,
    create_options,
)
from .console import print_scores, show_progress

app = typer.Typer()


@app.command()
def evaluate(
    subject: Annotated[
        str, Argument(metavar="RESULT.gpkg|DATA", help="A result, or a directory of labelled tiles.")
    ],
    labels: Annotated[
        str | None, Option("--labels", "--reference", metavar="FILE", help=Help.REFERENCE)
    ] = None,
    label_field: LabelField = None,
    label_map: LabelMap = None,
    unmarked_intact: UnmarkedIntact = False,
    imagery: Annotated[
        list[str] | None, Option("--post", metavar="PATH", help="The result's imagery, for --picture.")
    ] = None,
    model: Model = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Score this EVENT, TILE or TILE:FIRST_COLUMN. Repeatable."),
    ] = None,
    buildings: Annotated[
        str,
        Option(
            metavar="|".join([*BUILDING_SOURCES, SUPPLIED]),
            help="Detect the buildings, or grade the reference outlines.",
        ),
    ] = EvaluateOptions.buildings,
    fusion: Fusion = EvaluateOptions.fusion,
    post_only: Annotated[bool, Option("--post-only", help="Omit the pre-event images.")] = False,
    flips: Flips = False,
    thresholds: Thresholds = EvaluateOptions.thresholds,
    sam3: Sam3 = None,
    settings: Settings = None,
    out: Annotated[str | None, Option(metavar="FILE", help=Help.SCORES_OUT)] = None,
    picture: Annotated[str | None, Option(metavar="FILE", help=Help.PICTURE)] = None,
    device: Device = EvaluateOptions.device,
    overwrite: Replace = False,
) -> None:
    """Score a result against reference labels, or a model against a data set."""
    options = create_options(EvaluateOptions, locals())
    from ..evaluation.evaluate import run_evaluation

    with show_progress() as emit_message:
        evaluation = run_evaluation(options, emit_message)
    print_scores(evaluation.scores)
