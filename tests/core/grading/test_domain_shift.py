"""Detecting a scene that differs from the model's training data."""

import numpy as np
import pyarrow as pa
import pytest
from affine import Affine
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.grading.arrow_schema import EMBEDDING_FIELD
from building_damage.core.grading.domain_shift import (
    MAX_COMPARED_EMBEDDINGS,
    EmbeddingSampler,
    add_reference_embeddings,
    compute_domain_shift,
)
from building_damage.core.inference.embeddings import EMBEDDING_DTYPE, EMBEDDING_WIDTH
from building_damage.core.store.database import read_metadata
from building_damage.core.store.metadata import ResultMetadata
from files import assert_cli_succeeds, resave_raster
from hypothesis import given
from hypothesis import strategies as st
from locations import DATA, needs_shared


def test_shift_is_large_until_the_scene_is_among_the_references():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 1, EMBEDDING_WIDTH))
    first, second, unseen = centres + 0.3 * rng.normal(size=(3, 300, EMBEDDING_WIDTH))
    references = add_reference_embeddings(add_reference_embeddings(None, first[:150]), second)
    assert compute_domain_shift(references, first[150:]) < 0.4
    assert compute_domain_shift(references, unseen) > 0.7
    assert compute_domain_shift(add_reference_embeddings(references, unseen[:150]), unseen[150:]) < 0.4
    assert compute_domain_shift(references, unseen[:5]) is compute_domain_shift(None, unseen) is None


@given(st.lists(st.integers(0, 1500), max_size=8))
def test_sample_is_systematic_and_bounded(table_sizes):
    row_count, tables = sum(table_sizes), []
    for indices in np.split(np.arange(row_count, dtype="<u2"), np.cumsum(table_sizes)[:-1]):
        embeddings = [None, *(index.tobytes() * EMBEDDING_WIDTH for index in indices)]
        tables.append(pa.table([embeddings], schema=pa.schema([EMBEDDING_FIELD])))
    sampler = EmbeddingSampler()
    assert list(sampler.sample_rows(tables)) == tables
    assert sampler.embeddings.dtype == EMBEDDING_DTYPE
    sampled = sampler.embeddings[:, 0].view("<u2").tolist()
    assert sampled == list(range(0, row_count, sampled[1] if len(sampled) > 1 else 1))
    assert min(row_count, MAX_COMPARED_EMBEDDINGS // 2) <= len(sampled) <= MAX_COMPARED_EMBEDDINGS


def test_coarse_imagery_is_reported(scene, supplied, out):
    coarse = resave_raster(
        scene.post,
        out.with_name("coarse.tif"),
        lambda bands: bands[:, ::3, ::3],
        transform=TRANSFORM @ Affine.scale(3),
    )
    assert "much coarser" in assert_cli_succeeds(
        "assess", "--post", coarse, "--footprints", scene.truth, "--out", out
    )
    assert "much coarser" not in (read_metadata(supplied.path).review_reason or "")


def test_panchromatic_post_event_image_is_not_a_domain_shift():
    assert ResultMetadata({"post": {"stretch": {"grey": True}}}).domain_shift_reason is None


@needs_shared
@pytest.mark.parametrize(
    ("image", "is_shifted"),
    [
        ("labelled/hurricane-ida/images/hurricane-ida_2-3_post_disaster.tif", False),
        ("unlabelled/mashiki/mashiki_000_post_disaster.tif", True),
    ],
)
def test_bundled_model_reports_only_an_unseen_town(out, image, is_shifted):
    crop = resave_raster(DATA / image, out.with_name("crop.tif"), lambda bands: bands[:, :640, :640])
    output = assert_cli_succeeds("assess", "--post", crop, "--out", out)
    assert (read_metadata(out).domain_shift_reason is not None) == ("fine-tune" in output) == is_shifted
