"""The operating system, GPU and certificates that the set-up checks before it downloads anything."""

import os
import subprocess
from pathlib import Path

import pytest
from locations import ROOT
from qgis.core import QgsApplication, QgsAuthCertUtils, QgsProcessingFeedback


@pytest.mark.skipif(os.name == "nt", reason="the nvidia-smi mock is a shell script")
@pytest.mark.parametrize(
    ("output", "expected_backend", "expected_reason"),
    [
        ("6.1, 580.65.06", "cpu", "compute capability 6.1"),  # GTX 1080
        ("7.0, 580.65.06", "cpu", "compute capability 7.0"),  # V100
        ("7.5, 580.65.06", "auto", ""),
        ("8.6, 550.54.14", "cpu", "driver is version 550"),
        ("6.1, 590.44\n12.0, 590.44", "auto", ""),
        ("NVIDIA-SMI has failed", "cpu", ""),
    ],
)
def test_cuda_build_requires_a_supported_gpu(
    output, expected_backend, expected_reason, tmp_path, monkeypatch
):
    from building_damage.bda_qgis.engine.gpu import detect_gpu
    from building_damage.bda_qgis.engine.machine import Machine

    executable = tmp_path / "nvidia-smi"
    executable.write_text(f"#!/bin/sh\necho '{output}'\n")
    executable.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    gpu = detect_gpu.__wrapped__()
    assert Machine("Linux", "x86_64", gpu).select_build().backend == expected_backend
    assert expected_reason in (gpu.describe_incompatibility() if gpu else "")


@pytest.mark.parametrize(
    ("platform_values", "expected_message"),
    [
        (("Darwin", "arm64", "", "", None, "22.6.0"), "macOS 14 or later"),  # macOS 13
        (("Linux", "x86_64", "", "", None, "2.17"), "glibc 2.28 or later, and this system has 2.17"),
        (("Windows", "AMD64", "", "", None, "10"), r"Visual C\+\+ Redistributable"),
    ],
)
def test_unsupported_system_is_rejected_before_any_download(
    platform_values, expected_message, tmp_path, monkeypatch
):
    from building_damage.bda_qgis.engine.install import SetupOptions, install_engine
    from building_damage.bda_qgis.engine.machine import Machine
    from building_damage.core.errors import InputError

    monkeypatch.setattr(Machine, "detect", lambda: Machine.from_platform(*platform_values))
    monkeypatch.setattr(Machine, "get_engine_directory", lambda *_: tmp_path / "engine")
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    with pytest.raises(InputError, match=expected_message):
        install_engine(SetupOptions(tmp_path), QgsProcessingFeedback())
    assert not (tmp_path / "engine").exists()


@pytest.mark.parametrize(("system", "version"), [("Darwin", "23.0.0"), ("Linux", "2.28"), ("Windows", "10")])
def test_oldest_supported_system_is_accepted(system, version, tmp_path):
    from building_damage.bda_qgis.engine.machine import Machine
    from building_damage.bda_qgis.engine.prerequisites import check_prerequisites

    (tmp_path / "System32").mkdir()
    (tmp_path / "System32" / "msvcp140.dll").touch()
    check_prerequisites(
        Machine.from_platform(system, "arm64", "", "", None, version), {"SYSTEMROOT": str(tmp_path)}
    )


def test_plugin_requires_the_projects_python_version():
    from building_damage.bda_qgis.engine.prerequisites import read_python_version

    assert read_python_version() == (ROOT / ".python-version").read_text().strip()


def test_ca_variables_are_dropped_only_if_they_point_into_qgis():
    from building_damage.bda_qgis.engine.environment import get_engine_variables
    from building_damage.bda_qgis.engine.machine import Machine

    expected = {"OSGEO4W_ROOT": r"C:\OSGeo4W", "REQUESTS_CA_BUNDLE": r"C:\Company\ca.pem"}
    qgis_variables = {
        "SSL_CERT_FILE": r"C:\OSGeo4W\bin\curl-ca-bundle.crt",
        "SSL_CERT_DIR": r"C:\OSGeo4W\apps\openssl\certs",
        "CURL_CA_BUNDLE": r"C:\OSGeo4W\bin\curl-ca-bundle.crt",
    }
    machine = Machine("Windows", "x86_64")
    assert get_engine_variables({**expected, **qgis_variables}, "C:/OSGeo4W/apps/qgis", machine) == expected


def create_authority(path):
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-days", "1", "-subj"]
    subprocess.run([*command, f"/CN={path.stem}", "-keyout", os.devnull, "-out", path], check=True)
    return QgsAuthCertUtils.certsFromFile(str(path))[0]


def test_authority_added_to_qgis_reaches_uv_and_the_engine(tmp_path, monkeypatch):
    from building_damage.bda_qgis.engine.location import get_clean_variables

    added, inherited = (create_authority(tmp_path / name) for name in ("added.pem", "inherited.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "inherited.pem"))
    assert get_clean_variables()["SSL_CERT_FILE"] == str(tmp_path / "inherited.pem")
    manager = QgsApplication.authManager()
    assert manager.storeCertAuthority(added)
    try:
        manager.rebuildCaCertsCache()
        variables = get_clean_variables()
    finally:
        manager.removeCertAuthority(added)
        manager.rebuildCaCertsCache()
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        bundle = Path(variables[name]).read_bytes()
        assert bytes(added.toPem()) in bundle
        assert bytes(inherited.toPem()) in bundle
