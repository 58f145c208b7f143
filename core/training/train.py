"""`bda train`: from labelled tiles to a model file, with scores on what was held out."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from ...models.io.serialization import Model, serialize_model
from ...models.metadata import Description
from ...models.networks.builtin import DamageNetwork
from ...models.networks.sar import SarNetwork
from ..datasets import ebd_download
from ..datasets.discovery import TileFiles, find_tiles, select_default_hold_out, select_held_out_tiles
from ..datasets.recipe import read_recipe
from ..datasets.tile_cache import TileCache
from ..errors import InputError
from ..inference.devices import choose_device
from ..inference.model_loader import load_model, read_model
from ..io.atomic_write import check_output, write_atomically
from ..pipeline.factory import check_sensor, resolve_model_path
from ..protocol.messages import MessageCallback, Note, Progress
from ..protocol.options import EBD, MethodOptions, TrainOptions
from .crop_dataset import CROP_PX, CropDataset
from .fusion_mlp import fit_fusion
from .pretrained import BUILTIN_NETWORKS, create_builtin_model, create_teacher
from .published import create_published_model
from .reference_embeddings import collect_reference_embeddings
from .sar_dataset import SAR_CROP_PX, SarCropDataset, can_train_encoder
from .sar_few_shot import ZOOMS, fit_final_classifier, limit_schedule
from .trainer import train_network
from .validation import Scores, subsample_tiles, validate_model

CHECKPOINT_SECONDS = 300


def run_training(options: TrainOptions, emit_message: MessageCallback) -> Scores:
    """Train a model, write it to `options.out`, and return its scores on the held-out tiles."""
    output_path = Path(options.out)
    check_output(output_path, ".safetensors", options.overwrite, [options.model, options.encoder])
    device = choose_device(options.device, training=True)
    options = replace(options, model=resolve_model_path(options.model, options.sensor))
    is_sar = bool(options.model) and check_sensor(read_model(options.model).description, options.sensor)
    files, options = _find_training_tiles(options, is_sar, emit_message)
    held_out = (
        select_default_hold_out(files)
        if is_sar and not options.hold_out
        else select_held_out_tiles(files, options.hold_out)
    )
    if options.fit_fusion:
        return _add_fusion(options, held_out or dict.fromkeys(files, 0), emit_message)
    checkpoint = output_path.with_suffix(".checkpoint.safetensors")

    with write_atomically(output_path) as temporary_path:
        torch.manual_seed(options.seed)
        initial_model = _create_initial_model(options, emit_message)
        if options.teacher_minutes and not isinstance(initial_model.network, DamageNetwork):
            raise InputError("--teacher-minutes requires an optical model of --architecture builtin or pico.")
        emit_message(Progress("Reading tiles", 0))
        tile_cache = TileCache(files, held_out)
        pixel_m, network, is_few_shot = initial_model.description.resolution_m, initial_model.network, False
        crops: CropDataset | SarCropDataset
        teacher = None
        if isinstance(network, SarNetwork):
            trains_encoder = can_train_encoder(tile_cache)
            is_few_shot = not (network.architecture.trained or trains_encoder)
            network = network.with_heads(any(tile.pre for tile in files), ZOOMS if is_few_shot else (1,))
            network.radar.requires_grad_(trains_encoder)
            crops = SarCropDataset(
                tile_cache, pixel_m, SAR_CROP_PX[device.type], options.seed, network.architecture.paired
            )
        else:
            crops = CropDataset(tile_cache, pixel_m, CROP_PX[device.type], options.seed)
            if options.teacher_minutes:
                teacher = _train_teacher(
                    CropDataset(tile_cache, pixel_m, crops.size_px, options.seed + 1),
                    options,
                    device,
                    emit_message,
                )
        description = replace(
            initial_model.description,
            name=output_path.stem,
            sources=sorted({*initial_model.description.sources, *tile_cache.events}),
            change_weight=Description.change_weight,
            enhancement=None,
            tuning="",
            held_out=list(options.hold_out),
            licence=options.licence or initial_model.description.licence,
            temperature=options.temperature or initial_model.description.temperature,
        )

        last_save_time, scores = time.monotonic(), None
        schedule = limit_schedule(options, tile_cache, device) if is_few_shot else options
        for step in train_network(network, crops, schedule, device, teacher):
            emit_message(Progress("Training", step.done))
            model = Model(step.average, replace(description, crops=description.crops + step.crops))
            if time.monotonic() - last_save_time > CHECKPOINT_SECONDS:
                with write_atomically(checkpoint) as temporary_checkpoint:
                    temporary_checkpoint.write_bytes(serialize_model(model, small=False))
                emit_message(Note(f"{step.crops:,} crops, loss {step.loss:.3f}; saved {checkpoint}."))
                last_save_time = time.monotonic()
        if is_few_shot and isinstance(crops, SarCropDataset):
            scores, model = fit_final_classifier(
                model, crops, held_out, options, temporary_path, emit_message
            )
        temporary_path.write_bytes(serialize_model(model, small=isinstance(model.network, DamageNetwork)))
        if isinstance(model.network, DamageNetwork):
            training_tiles = (tile for tile in files if held_out.get(tile) != 0)
            examples = collect_reference_embeddings(str(temporary_path), training_tiles, options.device)
            temporary_path.write_bytes(
                replace(read_model(str(temporary_path)), examples=examples).serialize()
            )
    checkpoint.unlink(missing_ok=True)
    emit_message(
        Note(f"Trained on {model.description.crops - description.crops:,} crops, and wrote {output_path}.")
    )
    emit_message(Progress("Validating", 0))
    return scores or validate_model(options.out, held_out, options.device)


def _find_training_tiles(
    options: TrainOptions, is_sar: bool, emit_message: MessageCallback
) -> tuple[list[TileFiles], TrainOptions]:
    """Return the tiles, and the options updated from the recipe or from the EBD download."""
    if options.recipe:
        if is_sar or options.events:
            raise InputError(
                "--recipe lists optical events, and cannot be used with --sensor sar or --event."
            )
        recipe = read_recipe(Path(options.recipe), Path(options.data))
        return recipe.tiles, replace(options, hold_out=[*recipe.hold_out, *options.hold_out])
    if options.data != EBD or (Path(EBD).is_dir() and not options.events):
        if options.events:
            raise InputError(f"--event chooses what to download, and so goes only with `bda train {EBD}`.")
        return find_tiles(Path(options.data), is_sar), options
    directory = Path(options.download_to)
    events = ebd_download.fetch_events(options.events, directory, emit_message)
    hold_out = options.hold_out or events[1:][-1:]
    licence = options.licence or (None if options.model else ebd_download.LICENCE)
    tiles = [tile for event in events for tile in find_tiles(directory / event)]
    return tiles, replace(options, hold_out=hold_out, licence=licence)


def _create_initial_model(options: TrainOptions, emit_message: MessageCallback) -> Model:
    if options.model:
        model = load_model(options.model)
        if model.is_sar and not isinstance(model.network, SarNetwork):
            raise InputError(
                f"{options.model} is ChangeMamba's SAR form, which can only be fine-tuned quickly."
            )
        return model
    if options.architecture in BUILTIN_NETWORKS:
        return create_builtin_model(options.architecture, options.encoder)
    if not options.encoder:
        emit_message(Note("With no backbone (--encoder), the network starts from random weights."))
    return create_published_model(options.architecture, options.encoder)


def _add_fusion(
    options: TrainOptions, tiles: Mapping[TileFiles, int], emit_message: MessageCallback
) -> Scores:
    stored, base = (
        read_model(options.model),
        MethodOptions(model=options.model, device=options.device),
    )
    if not options.hold_out and (
        trained_events := sorted({files.event for files in tiles} & set(stored.description.sources))
    ):
        raise InputError(
            f"The model trained on {trained_events[0]}, so its predictions there are too accurate "
            "to fit a fusion to. Name tiles that it did not train on with --hold-out."
        )
    with write_atomically(Path(options.out)) as temporary_path:
        layers = fit_fusion(
            base, subsample_tiles(tiles), load_model(options.model).network.needs_pre, emit_message
        )
        temporary_path.write_bytes(replace(stored, fusion=layers).serialize())
    return {}


def _train_teacher(
    crops: CropDataset, options: TrainOptions, device: torch.device, emit_message: MessageCallback
) -> DamageNetwork:
    teacher = create_teacher(crops.size_px)
    schedule = replace(options, minutes=options.teacher_minutes or 0)
    for step in train_network(teacher, crops, schedule, device):
        emit_message(Progress("Training the teacher", step.done))
    teacher.load_state_dict(step.average.state_dict())
    return teacher
