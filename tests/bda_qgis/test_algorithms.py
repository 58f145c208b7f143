"""The algorithms that read a result, and their use in models and batch mode."""

import shutil
import sqlite3
import warnings
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import processing
import pytest
from dock_actions import query_database, read_grades
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsRectangle,
    QgsVectorLayer,
)

Source = QgsProcessingModelChildParameterSource


@pytest.fixture
def districts(project):
    layer = project.addMapLayer(
        QgsVectorLayer("Polygon?crs=EPSG:32631&field=name:string", "districts", "memory")
    )
    for name, left in (("=SUM(A1)", 200_000), ("<b>", 200_080)):
        feature = QgsFeature(layer.fields())
        feature.setGeometry(QgsGeometry.fromRect(QgsRectangle(left, 99_840, left + 80, 100_000)))
        feature["name"] = name
        layer.dataProvider().addFeature(feature)
    return layer


def read_features(source):
    return list((QgsVectorLayer(source) if isinstance(source, str) else source).getFeatures())


def test_every_algorithm_has_a_group_and_help():
    algorithms = QgsApplication.processingRegistry().providerById("bda").algorithms()
    assert {algorithm.group() for algorithm in algorithms} == {
        "Assessment",
        "Team review",
        "Models",
        "Products",
    }
    for algorithm in algorithms:
        assert algorithm.shortHelpString()
        assert all(parameter.help() for parameter in algorithm.parameterDefinitions())


def test_saved_model_chains_assess_summarize_and_export(scene, districts, tmp_path, mock_engine):
    copy_result, aoi_names = mock_engine.handlers["AssessOptions"], []

    def record_aoi(options):
        aoi_names.extend(feature["name"] for feature in read_features(options.aoi))
        return copy_result(options)

    mock_engine.handlers["AssessOptions"] = record_aoi
    model = QgsProcessingModelAlgorithm("chain")
    districts.selectByIds([1])
    area = processing.run(
        "native:saveselectedfeatures", {"INPUT": districts, "OUTPUT": str(tmp_path / "area.gpkg")}
    )["OUTPUT"]
    buildings = Source.fromChildOutput("assess", "OUTPUT")
    steps = {
        "assess": {"PRE": scene.pre, "POST": scene.post, "AOI": area, "HAZARD": 2},
        "summarize": {"INPUT": buildings, "ZONES": districts.id()},
        "export": {"INPUT": buildings, "SCHEMA": 2},
    }
    for name, values in steps.items():
        child = QgsProcessingModelChildAlgorithm(f"bda:{name}")
        child.setChildId(name)
        for key, value in values.items():
            child.addParameterSources(key, [value if value is buildings else Source.fromStaticValue(value)])
        output = QgsProcessingModelOutput("out")
        output.setChildId(name)
        output.setChildOutputName("OUTPUT")
        child.setModelOutputs({} if name == "assess" else {"out": output})
        model.addChildAlgorithm(child)
    model.toFile(str(tmp_path / "chain.model3"))
    model = QgsProcessingModelAlgorithm()
    model.fromFile(str(tmp_path / "chain.model3"))
    zones, sites = str(tmp_path / "zones.gpkg"), str(tmp_path / "sites.geojson")
    processing.run(model, {"summarize:out": zones, "export:out": sites})
    assert [(zone["zone"], zone["buildings"]) for zone in read_features(zones)] == [
        ("=SUM(A1)", 12),
        ("<b>", 12),
    ]
    assert aoi_names == ["=SUM(A1)"]
    assert len([site["Main_Damage_Site_Class"] for site in read_features(sites)]) == 24


def test_batch_mode_runs_each_row(assessed, tmp_path, qtbot, qgis_iface, mock_engine):
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog

    mock_engine.handlers["SummarizeOptions"] = lambda options: shutil.copy(assessed, options.out)
    dialog = BatchAlgorithmDialog(
        QgsApplication.processingRegistry().createAlgorithmById("bda:summarize"), qgis_iface.mainWindow()
    )
    dialog.show()  # A hidden dialog deletes itself when it finishes.
    output_paths = {size: tmp_path / f"{size}.gpkg" for size in (50, 500)}
    dialog.execute(
        [{"INPUT": assessed, "HEXAGONS": size, "OUTPUT": str(out)} for size, out in output_paths.items()]
    )
    qtbot.waitUntil(lambda: output_paths[500].exists() and dialog.runButton().isEnabled(), timeout=60_000)
    assert [(job.options.hexagon_m, job.options.out) for job in mock_engine.requests] == [
        (size, str(out)) for size, out in output_paths.items()
    ]


def test_summarize_counts_only_a_selection_or_a_memory_copy(result, districts):
    layer = result.layer
    layer.selectByIds([1, 9, 11])
    copy = layer.materialize(QgsFeatureRequest().setFilterFids([1, 9, 11]))
    expected = Counter(read_grades(copy).values())
    for buildings in (QgsProcessingFeatureSourceDefinition(layer.id(), True), copy):
        zones = read_features(
            processing.run(
                "bda:summarize", {"INPUT": buildings, "ZONES": districts, "OUTPUT": "TEMPORARY_OUTPUT"}
            )["OUTPUT"]
        )
        zones = [zone for zone in zones if zone["buildings"]]  # A zone without input has NULL counts.
        assert sum(zone["buildings"] for zone in zones) == 3
        assert {grade: sum(zone[grade] for zone in zones) for grade in expected} == expected


def test_exported_styles_colour_every_feature(assessed, tmp_path):
    from qgis.core import QgsRenderContext

    for name, schema in (("a.gpkg", 0), ("b.shp", 0), ("c.gpkg", 1), ("d.shp", 2), ("zones.shp", None)):
        algorithm = "bda:summarize" if schema is None else "bda:export"
        processing.run(algorithm, {"INPUT": assessed, "SCHEMA": schema, "OUTPUT": str(tmp_path / name)})
        layer, context = QgsVectorLayer(str(tmp_path / name)), QgsRenderContext()
        renderer, colours = layer.renderer().clone(), set()
        renderer.startRender(context, layer.fields())
        for feature in layer.getFeatures():
            context.expressionContext().setFeature(feature)
            colours.add(renderer.symbolForFeature(feature, context).color().name())
        renderer.stopRender(context)
        assert colours & {"#c1121f", "#8c2d04", "#3b1200"}
        assert len(colours) > 1


def test_monitoring_is_one_edit_and_its_change_is_reported_once_saved(result, scene, qtbot):
    ids = query_database(result.path, "SELECT building_id FROM buildings ORDER BY 1")
    grades = read_grades(result.layer)
    parameters = {"INPUT": result.layer, "PRE": scene.pre, "POST": scene.post, "POST_DATE": "2030-02-09"}
    processing.run("bda:monitor", parameters)
    assert result.layer.undoStack().count() == 1
    statement = "SELECT building_id FROM observations WHERE image_date = '2030-02-09' ORDER BY 1"
    assert query_database(result.path, statement) == []
    result.save()
    assert query_database(result.path, statement) == ids
    assert read_grades(result.layer) == grades  # The imagery is the same.
    change = result.compute_totals().change
    assert (change.date, change.compared, change.newly_damaged) == ("2030-02-09", 24, 0)


def test_exposure_layers_reach_the_zone_summary(assessed, out, districts, tmp_path):
    from building_damage.core.store.database import register_spatial_functions

    shutil.copy(assessed, out)
    with closing(sqlite3.connect(out)) as database, database:
        register_spatial_functions(database)
        database.execute("UPDATE buildings SET grade = 'destroyed'")
    population_path, zones_path = str(tmp_path / "population.tif"), str(tmp_path / "zones.gpkg")
    population = gdal.GetDriverByName("GTiff").Create(population_path, 2, 1, 1, gdal.GDT_Float32)
    population.SetGeoTransform([200_000, 80, 0, 100_000, 0, -160])
    population.SetProjection("EPSG:32631")
    population.GetRasterBand(1).Fill(50)
    del population  # Closes the file.
    flood_extent = districts.materialize(QgsFeatureRequest().setFilterFid(1))
    # This edge lies between the third and the fourth of the six columns of buildings.
    geometry = QgsGeometry.fromRect(QgsRectangle(200_000, 99_840, 200_075, 100_000))
    flood_extent.dataProvider().changeGeometryValues({1: geometry})
    exposure = {"POPULATION": population_path, "FLOOD_EXTENT": flood_extent}
    exposure |= {"FACILITIES": flood_extent, "FACILITY_FIELD": "name"}
    processing.run("bda:summarize", {"INPUT": out, "ZONES": districts, **exposure, "OUTPUT": zones_path})
    zones = read_features(f"{zones_path}|layername=zones")
    assert [zone["flooded"] for zone in zones] == [12, 0]
    assert [zone["people_affected"] for zone in zones] == pytest.approx([50, 50], abs=3)


def test_population_raster_and_ghsl_together_are_rejected(assessed, scene, out):
    parameters = {"INPUT": assessed, "POPULATION": scene.post, "POPULATION_GHSL": True, "OUTPUT": out}
    with pytest.raises(QgsProcessingException, match="POPULATION or POPULATION_GHSL"):
        processing.run("bda:summarize", parameters)


def test_export_rejects_a_layer_without_grades(districts, tmp_path):
    with pytest.raises(QgsProcessingException, match="no field 'grade'"):
        processing.run("bda:export", {"INPUT": districts, "OUTPUT": str(tmp_path / "x.csv")})


def test_export_rejects_a_loaded_output(result, assessed):
    with pytest.raises(QgsProcessingException, match="is loaded as the layer"):
        processing.run("bda:export", {"INPUT": assessed, "OUTPUT": str(result.path)})


def test_merge_rejects_unsaved_edits(result, assessed):
    result.layer.startEditing()
    result.layer.deleteFeature(1)
    with pytest.raises(QgsProcessingException, match="not saved"):
        processing.run("bda:merge", {"INPUT": result.layer, "OTHER": assessed})


def test_merge_writes_the_file_of_an_unloaded_result(assessed, out):
    from locations import FIXTURES

    shutil.copy(assessed, out)
    other = shutil.copy(FIXTURES / "result-format-1.gpkg", out + "-other.gpkg")
    assert processing.run("bda:merge", {"INPUT": out, "OTHER": other})["DISAGREEMENT_COUNT"] == 0
    assert query_database(out, "SELECT count(*) FROM buildings WHERE reviewed") == [(3,)]


def test_remaining_time_is_extrapolated_from_the_progress_rate():
    from building_damage.bda_qgis.engine.progress import ProgressDisplay
    from building_damage.core.protocol.messages import Progress

    progress_texts, feedback = [], QgsProcessingFeedback()
    feedback.setProgressText = progress_texts.append
    display = ProgressDisplay(feedback, iter([0, 60, 230]).__next__)
    for done in (0, 0.25, 0.9):
        display(Progress("Assessing", done))
    assert progress_texts == ["Assessing", "Assessing: about 3 min left", "Assessing: about 30 s left"]


@pytest.mark.parametrize("qgis_version", [32800, 34400])
def test_sql_types_map_to_field_types(qgis_version, monkeypatch):
    from building_damage.bda_qgis.project import features

    monkeypatch.setattr(features, "Qgis", SimpleNamespace(QGIS_VERSION_INT=qgis_version))
    memory_types = {
        "MEDIUMINT": "integer",
        "INTEGER": "long",
        "real": "double",
        "TEXT(9)": "string",
        "DATE": "date",
    }
    for sql_type, memory_type in memory_types.items():
        expected = QgsVectorLayer(f"None?field=name:{memory_type}", "", "memory").fields()[0]
        with warnings.catch_warnings():  # The installed QGIS deprecates only the constructor for QGIS 3.28.
            warnings.simplefilter("ignore" if qgis_version == 32800 else "error")
            assert features.create_field("name", sql_type).type() == expected.type()
