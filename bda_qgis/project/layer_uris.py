"""Conversion between QGIS data source URIs, file paths and the raster sources that the engine opens."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from qgis.core import QgsApplication, QgsAuthMethodConfig, QgsMapLayer, QgsProviderRegistry

from ...core.errors import InputError
from ..i18n import tr

# QGIS opens a read-only *.gpkg with NOLOCK=ON. GDAL then passes its path to SQLite as a URI without
# escaping "%", so "a%20b.gpkg" opens "a b.gpkg". QGIS would overwrite a plain NOLOCK=NO. It does not match
# the name with GDAL's optional "@" prefix, and GDAL uses the first of the two values.
LOCKING_OPTION = "@NOLOCK=NO"
PERCENT_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")


def build_layer_uri(path: str | Path, table_name: str | None = None) -> str:
    """Return the OGR provider URI of a table in the file `path`; by default, of its first table."""
    components: dict[str, Any] = {"path": str(path), "layerName": table_name or ""}
    if str(path).lower().endswith(".gpkg") and PERCENT_ESCAPE.search(str(path)):
        components["openOptions"] = [LOCKING_OPTION]
    return QgsProviderRegistry.instance().encodeUri("ogr", components)


def get_layer_path(layer: QgsMapLayer) -> Path | None:
    """Return the resolved path of the local file that `layer` reads, or None if it has none."""
    if layer.providerType() not in ("ogr", "gdal"):
        return None
    components = _decode_uri(layer)
    if components.get("vsiPrefix") or not (path := components.get("path")):
        return None
    return Path(path).resolve()


def get_table_name(layer: QgsMapLayer) -> str | None:
    """Return the table that an OGR layer's URI names, or None if it names none."""
    name = _decode_uri(layer).get("layerName")
    return name if isinstance(name, str) and name else None


def get_raster_source(layer: QgsMapLayer) -> str:
    """Return a GDAL layer's dataset name and "|option:" suffixes, without QGIS's authentication parts."""
    components = _decode_uri(layer)
    removed_parts = [components.pop(key, None) for key in ("authcfg", "credentialOptions")]
    # encodeUri does not reproduce every dataset name, so it is used only where a part was removed.
    return (
        QgsProviderRegistry.instance().encodeUri("gdal", components) if any(removed_parts) else layer.source()
    )


def get_credentials(layer: QgsMapLayer) -> dict[str, str]:
    """Return the GDAL configuration options for a GDAL layer's `authcfg` and "|credential:" parts.

    Raises:
        InputError: The authentication configuration is missing, or is not of the method Basic, which is
            the only one that QGIS applies to GDAL layers.
    """
    components = _decode_uri(layer)
    credentials = {key: str(value) for key, value in (components.get("credentialOptions") or {}).items()}
    if config_id := components.get("authcfg"):
        config = QgsAuthMethodConfig()
        QgsApplication.authManager().loadAuthenticationConfig(config_id, config, True)
        if config.method() != "Basic":
            raise InputError(
                tr(
                    "The layer '{}' uses authcfg={}, which is not a stored Basic authentication "
                    "configuration. Edit the layer's authentication, or download the imagery."
                ).format(layer.name(), config_id)
            )
        credentials["GDAL_HTTP_USERPWD"] = f"{config.config('username')}:{config.config('password')}"
    return credentials


def _decode_uri(layer: QgsMapLayer) -> dict[str, Any]:
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
