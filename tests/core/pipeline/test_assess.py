"""The bundled model, through the whole pipeline, on the generated scene."""

import numpy as np
import pytest
import shapely
from affine import Affine
from files import (
    LEFT,
    TOP,
    Result,
    add_haze,
    assert_cli_succeeds,
    assess_scene,
    generate_smooth_noise,
    invoke_cli,
    match_polygons,
    read_truth,
    resave_raster,
    write_layer,
)
from PIL import Image


def test_each_house_is_detected_once_and_graded(scene, detected):
    houses, truth = read_truth(scene)
    actual_indices, expected_indices = match_polygons(detected.shapes, houses)
    assert len(actual_indices) >= 0.95 * max(len(houses), len(detected.shapes))
    assert detected.damaged[actual_indices][truth[expected_indices] == "destroyed"].mean() >= 0.95
    assert detected.damaged[actual_indices][truth[expected_indices] == "no_damage"].mean() <= 0.05
    assert shapely.is_valid(detected.shapes).all()


def test_fields_agree_with_each_other(detected):
    assert (detected["grade"] == detected["model_grade"]).all()
    assert (detected.damaged == (detected["p_damaged"] >= 0.5)).all()
    class_probability = np.where(detected.damaged, detected["p_damaged"], 1 - detected["p_damaged"])
    assert (
        (detected["confidence"] <= class_probability + 1e-3)
        & (detected["confidence"] >= class_probability / 2 - 1e-3)
    ).all()
    assert (detected["detection_score"] >= 0.75).all()
    np.testing.assert_allclose(detected["area_m2"], shapely.area(detected.shapes), atol=0.01)
    assert detected["building_id"].tolist() == list(range(1, len(detected.shapes) + 1))
    assert not detected["reviewed"].any()


def test_command_prints_counts_draws_a_preview_and_is_deterministic(scene, detected, out):
    preview = out.with_suffix(".png")
    invocation = invoke_cli(
        "assess", "--pre", scene.pre, "--post", scene.post, "--out", out, "--preview", preview
    )
    assert invocation.exit_code == 0
    printed = dict(line.split() for line in invocation.stdout.splitlines()[:5])
    assert printed == {grade: str((detected["grade"] == grade).sum()) for grade in detected.summary}
    assert "not validated" in invocation.stdout
    assert Result(out).table() == detected.table()
    assert sorted(out.parent.iterdir()) == [out, preview]
    pixels = np.array(Image.open(preview))[:1000]
    before, after, grades = (
        ((panel == (0xC1, 0x12, 0x1F)).all(2).sum()) for panel in np.array_split(pixels, 3, 1)
    )
    assert grades > 1000 > before + after


def test_small_tiles_give_the_same_buildings(scene, detected, out):
    tiled = assess_scene(out, core_px=160, pre=scene.pre, post=scene.post)
    actual_indices, expected_indices = match_polygons(tiled.shapes, detected.shapes)
    assert len(actual_indices) == len(detected.shapes) == len(tiled.shapes)
    assert (tiled.damaged[actual_indices] == detected.damaged[expected_indices]).mean() >= 0.97


def test_post_event_image_alone_gives_a_lower_bound(scene, out):
    invocation = invoke_cli("assess", "--post", scene.post, "--out", out)
    assert "at least" in invocation.stdout
    assert Result(out).recorded("at_least")
    assert len(Result(out).shapes) >= (read_truth(scene)[1] == "no_damage").sum()


def test_footprints_need_no_pre_event_image(scene, out):
    result = assess_scene(out, post=scene.post, footprints=scene.truth)
    assert result.damaged[result["truth"] == "destroyed"].mean() >= 0.95
    assert result.damaged[result["truth"] == "no_damage"].mean() <= 0.05
    assert not result.recorded("at_least")


@pytest.mark.parametrize("period", ["pre", "post"])
def test_the_same_image_twice_shows_no_damage(scene, out, period):
    image = getattr(scene, period)
    invocation = invoke_cli(
        "assess", "--pre", image, "--post", image, "--footprints", scene.truth, "--out", out
    )
    assert "the same image" in invocation.stderr
    assert Result(out).damaged.mean() <= 0.03


def test_offset_between_the_dates_is_removed(scene, detected, out):
    shifted = resave_raster(
        scene.pre, out.with_name("pre.tif"), transform=Affine(0.5, 0, LEFT + 11, 0, -0.5, TOP - 7)
    )
    result = assess_scene(out, pre=shifted, post=scene.post)
    assert result.recorded("shift_m") == pytest.approx([-11, 7], abs=0.3)
    actual_indices, expected_indices = match_polygons(result.shapes, detected.shapes)
    assert len(actual_indices) >= 0.97 * len(detected.shapes)
    assert (result.damaged[actual_indices] == detected.damaged[expected_indices]).mean() >= 0.95
    assert detected.recorded("shift_m") == pytest.approx([0, 0], abs=0.2)


def test_offset_footprints_are_graded_on_their_roofs(scene, supplied, out):
    houses = shapely.transform(read_truth(scene)[0], lambda points: np.add(points, (9, -8)))
    result = assess_scene(
        out, pre=scene.pre, post=scene.post, footprints=write_layer(out.with_name("f.gpkg"), houses)
    )
    assert result.recorded("footprint_shift_m") == pytest.approx([-9, 8], abs=1)
    assert (result.damaged == supplied.damaged).mean() >= 0.95
    assert shapely.equals_exact(result.shapes, houses).all()


DEGRADATIONS = {
    "haze": lambda bands: (bands * 0.45 + 115).astype(np.uint8),
    "thin smoke": lambda bands: add_haze(bands, 0.3 + 0.1 * generate_smooth_noise(), 175),
    "cloud shadow": lambda bands: add_haze(bands, 0.5 * (3 * generate_smooth_noise()).clip(0, 1), 0),
    "colour cast": lambda bands: (bands * np.reshape([1, 0.8, 0.55], (3, 1, 1))).astype(np.uint8),
}


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degraded_imagery_gives_the_same_damage_classes(scene, supplied, out, name):
    post = resave_raster(scene.post, out.with_name("après.tif"), DEGRADATIONS[name])
    result = assess_scene(out, pre=scene.pre, post=post, footprints=scene.truth)
    assert (result["grade"] != "not_assessed").all()
    assert (result.damaged == supplied.damaged).mean() >= 0.95
    assert result.recorded("shift_m") == pytest.approx([0, 0], abs=0.3)


def test_jpeg_does_not_change_unambiguous_grades(scene, supplied, out):
    """JPEG does change predictions for this scene's partly damaged roofs. See also test_real_scenes."""
    post = resave_raster(
        scene.post, out.with_name("post.tif"), compress="jpeg", photometric="ycbcr", tiled=True
    )
    result = assess_scene(out, pre=scene.pre, post=post, footprints=scene.truth)
    clear = np.isin(result["truth"], ["no_damage", "destroyed"])
    assert (result["grade"] == supplied["grade"])[clear].all()


def blacken_east_half(bands):
    return np.where(np.arange(480) >= 240, 0, bands)


@pytest.mark.parametrize(
    ("period", "change", "expected_reason"),
    [
        ("post", blacken_east_half, "no_data"),
        ("pre", blacken_east_half, "no_data"),
        ("post", lambda bands: bands[..., :240], "outside_imagery"),
    ],
)
def test_mostly_hidden_footprint_is_not_assessed(scene, supplied, out, period, change, expected_reason):
    images = {"pre": scene.pre, "post": scene.post}
    images[period] = resave_raster(images[period], out.with_name("half.tif"), change)
    result = assess_scene(out, **images, footprints=scene.truth)
    hidden = shapely.get_x(shapely.centroid(result.shapes)) > LEFT + 120
    assert ((result["grade"] == "not_assessed") == hidden).all()
    assert set(result["reason"][hidden]) == {expected_reason}
    assert set(result["p_damaged"][hidden]) == set(result["reason"][~hidden]) == {None}
    assert (result.damaged == supplied.damaged)[~hidden].mean() >= 0.95


def test_house_on_the_imagery_edge_is_fully_outlined_and_not_graded(scene, out):
    post = resave_raster(scene.post, out.with_name("post.tif"), lambda bands: bands[..., :216])
    result = assess_scene(out, pre=scene.pre, post=post)
    houses = read_truth(scene)[0]
    cut = houses[shapely.intersects(houses, shapely.LineString([(LEFT + 108, TOP), (LEFT + 108, 0)]))]
    actual_indices, _ = match_polygons(result.shapes, cut)
    assert len(actual_indices) == len(cut) > 0
    assert set(result["grade"][actual_indices]) == {"not_assessed"}


def test_scene_without_buildings_gives_an_empty_layer_and_a_message(scene, out):
    grass = resave_raster(
        scene.pre,
        out.with_name("grass.tif"),
        lambda bands: np.tile(bands[:, :, -12:][:, 100:132], (1, 6, 16)),
    )
    invocation = invoke_cli(
        "assess", "--pre", grass, "--post", grass, "--out", out, "--preview", out.with_suffix(".png")
    )
    assert "No buildings were found" in invocation.stdout
    assert len(Result(out).table()) == 0


def test_with_flips_a_mirrored_scene_gives_the_mirrored_result(scene, out):
    results = []
    for step in (1, -1):
        post = resave_raster(
            scene.post,
            out.with_name(f"{step}.tif"),
            lambda bands, step=step: bands[:, :160, :320][..., ::step],
        )
        results.append(assess_scene(post.with_suffix(".gpkg"), post=post, flips=True))
    assert len(results[0].shapes) > 5
    mirrored = shapely.transform(results[1].shapes, lambda points: points * (-1, 1) + (2 * LEFT + 160, 0))
    matches = shapely.STRtree(mirrored).nearest(shapely.centroid(results[0].shapes))
    assert np.abs(results[0]["confidence"] - results[1]["confidence"][matches]).max() < 0.03
    assert len(results[0].shapes) == pytest.approx(len(mirrored), abs=1)


def test_profile_thresholds_use_the_hazard_or_an_estimate(scene, supplied, out):
    inputs = (
        "assess",
        "--pre",
        scene.pre,
        "--post",
        scene.post,
        "--footprints",
        scene.truth,
        "--thresholds",
        "profile",
    )
    assert "mostly damaged" in assert_cli_succeeds(*inputs, "--hazard", "hurricane", "--out", out)
    shifted = Result(out)
    assert (shifted["p_damaged"] < supplied["p_damaged"] + 1e-3).all()  # The scene has above-average damage.
    assert (shifted["p_damaged"] < supplied["p_damaged"] - 0.05).any()
    assert not len(shifted.table("reviews"))
    assert "estimated from the scene" in assert_cli_succeeds(*inputs, "--out", out, "--overwrite")
    assert_cli_succeeds("regrade", out)
    assert (shifted["p_damaged"] == supplied["p_damaged"]).all()
