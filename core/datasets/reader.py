"""Reading a labelled tile: its images, and its labels as class codes and instance ids."""

from __future__ import annotations

import contextlib
import json
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np
import rasterio
import shapely
from affine import Affine
from faster_coco_eval.core import mask as rle
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize
from skimage.measure import label

from ..array_types import Array
from ..domain.uris import to_gdal_path
from ..errors import InputError
from ..raster.collars import find_blank_pixels
from ..raster.normalization import Stretch
from ..vector import vector_io
from .discovery import TileFiles

MIN_PIXEL_M = 0.35  # Finer tiles are downsampled to this, so that crops do not alias.
MIN_STRETCH_PIXEL_COUNT = 40_000  # An 8-bit tile with fewer valid pixels is not contrast-stretched.


class Code(IntEnum):
    """The values of a mask."""

    BACKGROUND = 0
    NO_DAMAGE = 1
    MINOR = 2
    MAJOR = 3
    DESTROYED = 4
    UNGRADED = 5
    DAMAGED = 6  # Major or destroyed.
    INTACT = 7  # No damage or minor.
    FLOODED = 8  # Major, as on the Joint Damage Scale.
    ANY_DAMAGE = 9  # Minor, major or destroyed.
    UNLABELLED = 255


DAMAGED_CODES = (Code.MAJOR, Code.DESTROYED, Code.DAMAGED, Code.FLOODED)
STRATA_CODES = np.array([Code.BACKGROUND, Code.INTACT, Code.MAJOR, Code.DESTROYED], np.uint8)
XBD_CODES = {
    "no-damage": Code.NO_DAMAGE,
    "minor-damage": Code.MINOR,
    "major-damage": Code.MAJOR,
    "destroyed": Code.DESTROYED,
    "un-classified": Code.UNGRADED,
}
PILLOW_SUFFIXES = (".png", ".jpg")
DEFAULT_GEOREFERENCE = Affine(0.5, 0, 500_000, 0, -0.5, 100_000), rasterio.CRS.from_epsg(32631)
_WARNING_FILTER_LOCK = threading.Lock()


@dataclass(frozen=True)
class TileLabels:
    """A tile's labels, at the size of its files."""

    codes: Array  # (height, width) of Code
    buildings: Array  # (height, width) int32 instance ids; 0 is background
    transform: Affine
    crs: rasterio.CRS


@dataclass(frozen=True)
class LabelledTile:
    files: TileFiles
    pixel_m: float
    pre: Array | None  # (height, width, 3) uint8, stretched
    post: Array | None
    codes: Array
    buildings: Array

    @cached_property
    def outline_weight(self) -> float:
        """The outline loss's scale. A mask with no background marks points or areas, not outlines."""
        return self.files.config.outline_weight * bool((self.codes == Code.BACKGROUND).any())

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes for array in (self.pre, self.post, self.codes, self.buildings) if array is not None
        )


def read_bands(path: Path) -> Array:
    """Read an image as (3, height, width) in the file's dtype. A single band is repeated."""
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as patch:
            image = patch["image"]
        return np.stack([image.squeeze()] * 3) if image.squeeze().ndim == 2 else image.transpose(2, 0, 1)[:3]
    if path.suffix in PILLOW_SUFFIXES:
        with Image.open(path) as pillow_image:
            return np.asarray(pillow_image.convert("RGB")).transpose(2, 0, 1)
    with _open_raster(path) as source:
        bands = source.read([1, 2, 3] if source.count >= 3 else [1, 1, 1])
    if bands.dtype == np.int16 and bands.max() < 256:  # xBD's GeoTIFFs store 8-bit values as int16.
        return bands.clip(0).astype(np.uint8)
    return bands


def read_labels(files: TileFiles) -> TileLabels:
    """Read a tile's class codes and instance ids. Raises InputError on an invalid mask size or value."""
    shape, transform, crs = _read_georeference(files.pre or files.post or files.mask)
    outline_ids = np.zeros(shape, np.float32)
    if files.is_sar and files.mask.suffix == ".json":
        codes = _rasterize_coco(files.mask, outline_ids)
    elif files.is_sar and files.mask.suffix == ".tif":
        codes = STRATA_CODES[read_bands(files.mask)[0].astype(int)]
    elif files.mask.suffix == ".json":
        codes = _rasterize_xbd(files.mask, outline_ids)
    elif files.mask.suffix == ".npz":
        with np.load(files.mask, allow_pickle=False) as patch:
            codes = STRATA_CODES[patch["damage_mask"]]
            codes[(codes == Code.BACKGROUND) & (patch["building_mask"] > 0)] = Code.UNGRADED
    else:
        with Image.open(files.mask) as mask:
            codes = np.array(mask).astype(np.uint8)
        if codes.ndim == 3 and (codes[..., :3] == codes[..., :1]).all():  # Grey, saved as colour.
            codes = codes[..., 0].copy()
    if codes.shape != shape:
        raise InputError(f"{files.mask} must have one band and its image's shape {shape}; got {codes.shape}.")
    if unknown := set(np.flatnonzero(np.bincount(codes.ravel())).tolist()) - set(Code):
        raise InputError(
            f"{files.mask} holds the values {sorted(unknown)}. Use 0 to 9, or 255 for unlabelled."
        )
    if files.outlines:
        outlines = shapely.from_wkb(vector_io.read_wkb(files.outlines, None))
        with _ignore_georeference_warning():
            rasterize(zip(outlines, range(1, len(outlines) + 1)), out=outline_ids, transform=transform)
    return TileLabels(*_label_instances(codes, outline_ids), transform, crs)


def _read_georeference(image: Path) -> tuple[tuple[int, ...], Affine, rasterio.CRS]:
    """Return the shape, transform and CRS. An image with no projected CRS is assumed to have 0.5 m pixels."""
    if image.suffix in PILLOW_SUFFIXES:
        with Image.open(image) as pillow_image:
            return (pillow_image.height, pillow_image.width), *DEFAULT_GEOREFERENCE
    if image.suffix == ".npz":
        return read_bands(image).shape[1:], *DEFAULT_GEOREFERENCE
    with _open_raster(image) as file:
        return file.shape, *(
            (file.transform, file.crs) if file.crs and file.crs.is_projected else DEFAULT_GEOREFERENCE
        )


@contextlib.contextmanager
def _ignore_georeference_warning() -> Iterator[None]:
    """Suppress NotGeoreferencedWarning, under a lock because all threads share the warning filters."""
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def _open_raster(path: Path) -> rasterio.DatasetReader:
    with _ignore_georeference_warning():
        return rasterio.open(to_gdal_path(path))


def _rasterize_xbd(path: Path, outline_ids: Array) -> Array:
    """Rasterize an xBD label file's instance ids into `outline_ids`, and return the class codes."""
    features = json.loads(path.read_text("utf-8"))["features"]["xy"]
    if features:
        with _ignore_georeference_warning():
            rasterize(
                [(shapely.from_wkt(feature["wkt"]), index) for index, feature in enumerate(features, 1)],
                out=outline_ids,
            )
    codes = [XBD_CODES[feature["properties"].get("subtype", "un-classified")] for feature in features]
    return np.array([Code.BACKGROUND, *codes], np.uint8)[outline_ids.astype(int)]


def _rasterize_coco(path: Path, outline_ids: Array) -> Array:
    """Like `_rasterize_xbd`, for BRIGHT's COCO files, whose category ids are STRATA's classes."""
    instances = json.loads(path.read_text("utf-8-sig"))["annotations"]
    for instance_id, instance in enumerate(instances, 1):
        outline_ids[rle.decode(rle.segmToRle(instance["segmentation"], *outline_ids.shape[::-1])) > 0] = (
            instance_id
        )
    return STRATA_CODES[[0, *(instance["category_id"] for instance in instances)]][outline_ids.astype(int)]


def _label_instances(codes: Array, outline_ids: Array) -> tuple[Array, Array]:
    """Split a mask into instances along `outline_ids`. Return each one's majority code, and the ids."""
    is_building = (codes != Code.BACKGROUND) & (codes != Code.UNLABELLED)
    # Masks extend up to 2 px beyond their outlines. Those pixels join the adjacent instance.
    instance_ids = (
        np.where(outline_ids > 0, outline_ids, cv2.dilate(outline_ids, np.ones((5, 5), np.uint8))).astype(
            np.int32
        )
        * is_building
    )
    component_ids = label(codes * (is_building & (instance_ids == 0)), connectivity=1)
    instance_ids = np.where(component_ids > 0, component_ids + instance_ids.max(), instance_ids).astype(
        np.int32
    )
    votes = np.zeros((instance_ids.max() + 1, Code.ANY_DAMAGE + 1), int)
    np.add.at(votes, (instance_ids[is_building], codes[is_building]), 1)
    codes[is_building] = votes.argmax(1)[instance_ids[is_building]]
    return codes, instance_ids


def read_tile(files: TileFiles, column_count: int | None = None) -> LabelledTile:
    """Read a tile for training, at `MIN_PIXEL_M` or coarser. `column_count` limits its width in pixels."""
    try:
        labels = read_labels(files)
        pixel_m = abs(labels.transform.a) * labels.crs.linear_units_factor[1]
        pre = _read_optical_image(files.pre, pixel_m) if files.pre else None
        post = (
            (_read_sar_image if files.is_sar else _read_optical_image)(files.post, pixel_m)
            if files.post
            else None
        )
    except (
        OSError,
        ValueError,
        LookupError,
        BadZipFile,
        *vector_io.GDAL_ERRORS,
        shapely.GEOSException,
    ) as error:
        raise InputError(f"Tile {files.name} cannot be read. Replace or remove it. ({error})") from error
    if pre is not None and post is not None and pre.shape != post.shape:
        raise InputError(
            f"The two images of {files.name} differ in size: {pre.shape[:2]} and {post.shape[:2]}."
        )
    scale = min(1.0, pixel_m / MIN_PIXEL_M)

    def downsample_array(array: Array, interpolation: int) -> Array:
        return cv2.resize(array[:, :column_count], None, fx=scale, fy=scale, interpolation=interpolation)

    pre, post = (None if image is None else downsample_array(image, cv2.INTER_AREA) for image in (pre, post))
    codes, buildings = (
        downsample_array(array, cv2.INTER_NEAREST_EXACT) for array in (labels.codes, labels.buildings)
    )
    if files.config.swap_dates:
        pre, post = post, pre
        codes = np.where(buildings > 0, Code.NO_DAMAGE, Code.UNLABELLED).astype(np.uint8)
    return LabelledTile(files, pixel_m / scale, pre, post, codes, buildings)


def _read_sar_image(path: Path, pixel_m: float) -> Array:
    if (bands := read_bands(path)).dtype != np.uint8:
        raise ValueError(f"SAR for training must be scaled to 8 bits, as in BRIGHT; got {bands.dtype}")
    return np.ascontiguousarray(bands.transpose(1, 2, 0))


def _read_optical_image(path: Path, pixel_m: float) -> Array:
    bands = read_bands(path)
    image = np.ascontiguousarray(bands.transpose(1, 2, 0))
    valid_pixels = image[~find_blank_pixels(bands, pixel_m)]
    if not len(valid_pixels) or (image.dtype == np.uint8 and len(valid_pixels) < MIN_STRETCH_PIXEL_COUNT):
        return image.astype(np.uint8)
    return (Stretch.fit(valid_pixels).apply(image.astype(np.float32)) * 255).round().astype(np.uint8)
