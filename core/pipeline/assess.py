"""`bda assess`: the stages of an assessment, in order."""

from __future__ import annotations

from contextlib import closing

from ..protocol.messages import MessageCallback
from ..protocol.options import AssessOptions
from ..raster.tiling import CORE_PX
from ..results.spool import spool_predictions
from ..store.totals import Totals, read_totals
from ..vector.aoi import Aoi
from .cluster_connection import connect_to_scheduler, make_paths_absolute
from .execution import process_tiles
from .inputs import open_inputs
from .method import load_method
from .outputs import stage_outputs, write_result
from .planning import create_building_source, create_tile_plan
from .prediction import GradedTables
from .preprocessing import prepare_scene
from .preview import draw_preview
from .remote_inputs import download_inputs


def run_assessment(
    options: AssessOptions, emit_message: MessageCallback, core_px: int = CORE_PX, aoi: Aoi | None = None
) -> Totals:
    """Detect and grade the buildings of one scene, write the result, and return its totals.

    Args:
        core_px: The width of a tile without its halo.
        aoi: The area of interest, if `options.aoi` is unset.

    Raises:
        InputError: An option or input is invalid, or (`OutputError`) an output cannot be written.
        EngineError: Reading or inference failed. In every case an existing output is unchanged.
    """
    options = make_paths_absolute(options) if options.scheduler else options
    method = load_method(options, options.sensor, is_distributed=bool(options.scheduler))
    downloads = download_inputs(options, emit_message, aoi)
    inputs = open_inputs(downloads.options, method, aoi)
    with stage_outputs(options, inputs, downloads) as outputs:
        path = outputs.temporary_result_path
        with connect_to_scheduler(options.scheduler) as client:
            scene = prepare_scene(inputs, method, emit_message, options.accept_pair)
            buildings = create_building_source(inputs, method, scene)
            plan = create_tile_plan(inputs, method, scene, buildings, core_px)
            tile_results = process_tiles(plan, emit_message, client, outputs.checkpoint_path)
            with closing(GradedTables(plan, tile_results)) as tables:
                predictions = spool_predictions(tables, buildings.layer, path.parent, outputs.result_path)
        write_result(outputs, plan, predictions, tables.summarize(), downloads, emit_message)
        totals = read_totals(path)
        if outputs.temporary_preview_path:
            draw_preview(outputs.temporary_preview_path, path, scene.imagery, inputs.area.grid, totals)
    return totals
