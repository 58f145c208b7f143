"""The area of interest (AOI)."""

from __future__ import annotations

from dataclasses import dataclass

import shapely
from pyproj import CRS

from .geometry import make_valid_polygons
from .projection import densify_and_reproject
from .reader import read_layer


@dataclass(frozen=True)
class Aoi:
    """The union of the polygons to assess, in `crs`."""

    geometry: shapely.Geometry
    crs: CRS

    @classmethod
    def read(cls, source: str) -> Aoi:
        """Read a polygon layer. See `read_layer` for `source`."""
        polygons = read_layer(source, "areas of interest").check_polygons()
        return cls(shapely.union_all(make_valid_polygons(polygons.geometries)), polygons.crs)

    def to_crs(self, crs: CRS) -> shapely.Geometry:
        """Return the AOI as a valid geometry in `crs`."""
        return shapely.make_valid(densify_and_reproject(self.geometry, self.crs, crs), method="structure")
