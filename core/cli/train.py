"""Commands that train and apply models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..protocol.option_help import Help
from ..protocol.options import (
    ARCHITECTURES,
    METHODS,
    THRESHOLDS,
    FinetuneOptions,
    RegradeOptions,
    TrainOptions,
)
from .arguments import (
    Aoi,
    Bands,
    Device,
    Footprints,
    Hazard,
    LabelField,
    LabelMap,
    Model,
    Pre,
    Replace,
    Result,
    Sensor,
    Thresholds,
    UnmarkedIntact,
    create_options,
)
from .console import print_finetune_result, print_scores, show_progress

app = typer.Typer()


@app.command()
def finetune(
    out: Annotated[str, Option(metavar="FILE", help=Help.MODEL_OUT)],
    result: Annotated[str | None, Option(metavar="FILE", help=Help.RESULT)] = None,
    post: Annotated[list[str] | None, Option(metavar="PATH", help=Help.POST)] = None,
    pre: Pre = None,
    footprints: Footprints = None,
    aoi: Aoi = None,
    pre_bands: Bands = None,
    post_bands: Bands = None,
    labels: Annotated[str | None, Option(metavar="FILE", help=Help.LABELS)] = None,
    label_field: LabelField = None,
    label_map: LabelMap = None,
    unmarked_intact: UnmarkedIntact = False,
    hazard: Hazard = None,
    sensor: Sensor = None,
    model: Model = None,
    method: Annotated[str, Option(metavar="|".join(METHODS), help=Help.METHOD)] = FinetuneOptions.method,
    budget: Annotated[int | None, Option(help=Help.BUDGET)] = None,
    minutes: Annotated[float, Option(help=Help.MINUTES)] = FinetuneOptions.minutes,
    epochs: Annotated[int, Option(help="The maximum epochs of full fine-tuning.")] = FinetuneOptions.epochs,
    batch_size: Annotated[
        int | None, Option(help="Patches per batch. The default depends on the device.")
    ] = None,
    source: Annotated[str | None, Option(metavar="DIRECTORY", help=Help.SOURCE)] = None,
    enhance: Annotated[str | None, Option(metavar="NAME", help=Help.ENHANCE)] = None,
    thresholds: Annotated[str, Option(metavar="|".join(THRESHOLDS), help=Help.THRESHOLDS)] = THRESHOLDS[0],
    self_train: Annotated[bool, Option("--self-train", help=Help.SELF_TRAIN)] = False,
    models: Annotated[int, Option(help=Help.MODELS)] = 1,
    device: Device = FinetuneOptions.device,
    overwrite: Replace = False,
) -> None:
    """Fine-tune a model for a new disaster, on reviewed buildings or a layer of labels."""
    options = create_options(FinetuneOptions, locals())
    from ..finetuning.finetune import run_finetuning

    with show_progress() as emit_message:
        finetune_result = run_finetuning(options, emit_message)
    print_finetune_result(finetune_result)


@app.command()
def regrade(
    result: Result,
    model: Annotated[str | None, Option(metavar="FILE", help=Help.REGRADING_MODEL)] = None,
    thresholds: Thresholds = RegradeOptions.thresholds,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would change, and write nothing.")] = False,
) -> None:
    """Grade a result again with a fine-tuned model, without its imagery."""
    from ..pipeline.regrade import preview_grade_changes, regrade_result
    from ..results.edit_writer import apply_edit
    from ..vector.reader import get_layer_path

    with show_progress() as emit_message:
        options = RegradeOptions(result=result, model=model, apply=False, thresholds=thresholds)
        path, edit = Path(get_layer_path(result)), regrade_result(options, emit_message)
        changes = preview_grade_changes(path, edit)
        if not dry_run:
            apply_edit(path, edit)
    print(f"Dry run: {len(changes.fids):,} buildings would get a new grade." if dry_run else edit.summary)
    for line in changes.format_lines():
        print(f"  {line}")


@app.command()
def train(
    data: Annotated[
        str, typer.Argument(help="A directory of labelled tiles, or ebd to download that data set.")
    ],
    out: Annotated[str, Option(metavar="FILE", help="The .safetensors file to write.")],
    minutes: Annotated[float, Option(help="The time limit.")] = TrainOptions.minutes,
    steps: Annotated[int | None, Option(help="The maximum number of batches.")] = None,
    batch_size: Annotated[
        int | None, Option(help="Crops per batch. The default depends on the device.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Score on this EVENT, TILE or TILE:FIRST_COLUMN, and do not train on it."
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="FILE", help="Continue from this model or checkpoint.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="FILE", help="Pretrained weights: ConvNeXt-T, VMamba or SegFormer-B2.")
    ] = None,
    temperature: Annotated[
        float | None, Option(help="The softmax temperature. Values above 1 reduce confidence.")
    ] = None,
    licence: Annotated[str | None, Option(help="The licence to record in the model.")] = None,
    seed: Annotated[
        int, Option(help="The random seed of the initial weights and the crops.")
    ] = TrainOptions.seed,
    device: Device = TrainOptions.device,
    overwrite: Replace = False,
    events: Annotated[
        list[str] | None,
        Option("--event", metavar="NAME", help="An EBD event to download. Repeatable; the default is all."),
    ] = None,
    download_to: Annotated[
        str, Option(metavar="DIRECTORY", help="The download directory of EBD.")
    ] = TrainOptions.download_to,
    architecture: Annotated[
        str, Option(help=f"One of: {', '.join(ARCHITECTURES)}.")
    ] = TrainOptions.architecture,
    fit_fusion: Annotated[
        bool, Option("--fit-fusion", help="Freeze the network, and fit its learned fusion.")
    ] = False,
    sensor: Annotated[str | None, Option(metavar="optical|sar", help="The post-event sensor type.")] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="FILE", help="A TOML file that lists the events and their sampling weights."),
    ] = None,
    teacher_minutes: Annotated[
        float | None,
        Option(help="First train a DINOv2 teacher for this long, and distil it. Use a GPU."),
    ] = None,
) -> None:
    """Train a model on labelled tiles."""
    options = create_options(TrainOptions, locals())
    from ..training.train import run_training

    with show_progress() as emit_message:
        scores = run_training(options, emit_message)
    print_scores(scores)
