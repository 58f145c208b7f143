"""Pass the certificate authorities that QGIS trusts to uv and to the engine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from qgis.core import QgsApplication, QgsAuthCertUtils

from .environment import CA_FILE_VARIABLES
from .files import write_file


def export_certificates(path: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Write QGIS's trusted authorities to the PEM file `path`, and return the variables that select it.

    Such a file replaces the system's store, so it is written only if the user has added an authority to
    QGIS. It also holds the bundles that `variables` name, because Windows lists only the root certificates
    that it has already downloaded.
    """
    manager = QgsApplication.authManager()
    if manager.isDisabled() or not (manager.databaseCAs() or manager.extraFileCAs()):
        return {}
    certificates = list(manager.trustedCaCerts())
    for bundle in {variables[name] for name in CA_FILE_VARIABLES if variables.get(name)}:
        certificates += QgsAuthCertUtils.certsFromFile(bundle)
    write_file(path, b"".join(sorted({bytes(certificate.toPem()) for certificate in certificates})))
    return dict.fromkeys(CA_FILE_VARIABLES, str(path))
