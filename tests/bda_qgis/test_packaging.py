"""The plugin's zip, and the portability of its source."""

import ast
import configparser
import re
import zipfile

from locations import ROOT
from qgis.PyQt import QtCore, QtGui, QtNetwork, QtWidgets

ZIP = ROOT / "dist" / "building_damage.zip"
SOURCES = sorted((ROOT / "bda_qgis").rglob("*.py"))
DISPLAY_FUNCTIONS = {
    *("create_button", "create_heading", "PlainTextLabel", "set_message", "show_success"),
    *("InputError", "OutputError", "EngineError", "pushInfo", "pushWarning", "setProgressText"),
    *("QCheckBox", "setText", "setToolTip", "addRow", "addItem"),
}


def test_zip_meets_the_plugin_repository_rules():
    assert ZIP.stat().st_size <= 25_000_000
    with zipfile.ZipFile(ZIP) as archive:
        names = archive.namelist()
        assert b"GNU GENERAL PUBLIC LICENSE" in archive.read("building_damage/LICENSE")
        metadata = configparser.ConfigParser()
        metadata.read_string(archive.read("building_damage/metadata.txt").decode())
        assert not [entry for entry in archive.infolist() if entry.external_attr >> 16 & 0o111]
    assert "building_damage/resources/model.safetensors" in names
    assert not [name for name in names if re.search(r"/\.|__pycache__|\.(exe|dll|so|pyc|sh)$", name)]
    general = metadata["general"]
    assert f"building_damage/{general['icon']}" in names
    assert (general["qgisMinimumVersion"], general["qgisMaximumVersion"]) == ("3.28", "4.99")


def test_qt_usage_is_compatible_with_qt_6():
    """Qt is imported through `qgis.PyQt`, and every enum is scoped."""
    classes = {
        name: qt_class
        for module in (QtCore, QtGui, QtNetwork, QtWidgets)
        for name, qt_class in vars(module).items()
    }
    for path in SOURCES:
        text = path.read_text("utf-8")
        assert not re.search(r"PyQt[56]|exec_\(", text), path
        for owner, member in re.findall(r"\b(Q\w+)\.(\w+)", text):
            assert not isinstance(getattr(classes.get(owner), member, None), int), (
                f"{path.name}: {owner}.{member}"
            )


def test_interface_text_is_translatable():
    for path in SOURCES:
        for call in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 9))):
            if (
                isinstance(call, ast.Call)
                and getattr(call.func, "id", getattr(call.func, "attr", "")) in DISPLAY_FUNCTIONS
            ):
                argument = call.args[0] if call.args else None
                assert not (isinstance(argument, ast.Constant) and re.search("[a-z]", argument.value)), (
                    f"{path.name}:{call.lineno}"
                )
