"""`predict_buildings` returns what `run_assessment` writes."""

import pytest
import shapely
from building_damage.core.pipeline.method import load_method
from building_damage.core.pipeline.prediction import predict_buildings
from building_damage.core.protocol.options import InputOptions, MethodOptions
from building_damage.core.results.reader import read_result
from files import assess_scene, resave_raster


@pytest.mark.parametrize(("with_footprints", "thresholds"), [(False, "model"), (True, "profile")])
def test_predictions_equal_the_written_result(scene, out, monkeypatch, with_footprints, thresholds):
    post = resave_raster(scene.post, out.with_name("post.tif"), lambda bands: bands[:, :160, :320])
    inputs = {"post": str(post), "footprints": str(scene.truth) if with_footprints else None}
    monkeypatch.chdir(out.parent)
    method = load_method(MethodOptions(thresholds=thresholds))
    predictions = predict_buildings(method, InputOptions(**inputs), lambda _: None)
    assert list(out.parent.iterdir()) == [post]

    actual, expected = (
        predictions.result,
        read_result(str(assess_scene(out, **inputs, thresholds=thresholds).path)),
    )
    assert actual.table.to_pylist() == expected.table.to_pylist() != []
    assert shapely.equals_exact(actual.geometries, expected.geometries).all()
    assert actual.metadata.values["post"] == expected.metadata.values["post"]
    assert set(predictions.embeddings) == set(expected["building_id"][expected["grade"] != "not_assessed"])
    assert predictions.areas["analysed"].area == pytest.approx(80 * 160, rel=0.01)
