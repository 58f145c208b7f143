"""`bda demo`: preparing a scene for assessment."""

from __future__ import annotations

from pathlib import Path

from ..errors import InputError
from ..io.atomic_write import create_write_error
from ..protocol.messages import MessageCallback, Note, WrittenFiles
from ..protocol.options import AssessOptions, SampleOptions
from . import joplin, synthetic


def prepare_scene(
    scene: str, data_directory: Path | None, output_directory: Path, emit_message: MessageCallback
) -> AssessOptions:
    """Generate or download `scene` into `output_directory`, and return the options that assess it."""
    if scene == "joplin":
        if not data_directory:
            data_directory = output_directory / "joplin"
            joplin.download_tiles(data_directory, emit_message)
        pre, post = data_directory / "pre", data_directory / "post"
    elif scene != "synthetic":
        raise InputError(f"--scene must be synthetic or joplin; got '{scene}'.")
    elif data_directory:
        raise InputError(f"--data requires --scene joplin; got '{scene}'.")
    else:
        pre, post = map(
            Path, write_sample_scene(SampleOptions(folder=str(output_directory)), emit_message).files
        )
    result_path = output_directory / f"{scene}.gpkg"
    return AssessOptions(
        post=str(post),
        out=str(result_path),
        pre=str(pre),
        preview=str(result_path.with_suffix(".png")),
        overwrite=True,
    )


def write_sample_scene(options: SampleOptions, emit_message: MessageCallback) -> WrittenFiles:
    """Generate the synthetic scene, and return the paths of its pre-event and post-event images."""
    emit_message(Note("This scene is synthetic: it shows how the product works, not how well."))
    try:
        generated = synthetic.generate_scene(Path(options.folder))
    except OSError as error:
        raise create_write_error(Path(options.folder), error) from error
    return WrittenFiles([str(generated.pre), str(generated.post)])
