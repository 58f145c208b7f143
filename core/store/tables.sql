-- The tables that GDAL does not write. Their geometries are in the CRS of `buildings`.

CREATE TABLE IF NOT EXISTS features (building_id INTEGER PRIMARY KEY, vector BLOB NOT NULL);

CREATE TABLE observations (
    fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL,
    building_id INTEGER NOT NULL,
    image_date TEXT,
    grade TEXT,
    model_grade TEXT,
    p_damaged REAL,
    reviewed BOOLEAN,
    possibly_damaged BOOLEAN
);
CREATE UNIQUE INDEX observations_key ON observations (building_id, ifnull(image_date, ''));

CREATE TABLE analysed_area (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom MULTIPOLYGON);
CREATE TABLE not_analysed_area (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom MULTIPOLYGON, reason TEXT);

-- The outline that a building had before it was first reshaped. A reassessment matches the building by it.
CREATE TABLE original_outlines (building_id INTEGER PRIMARY KEY, geom BLOB);

-- It gains a column for each field of supplied footprints. A value in `buildings` that differs is an edit.
CREATE TABLE supplied_values (building_id INTEGER PRIMARY KEY);

-- The same for every non-standard field, as of a split or a reassessment. A merge tells from it who changed a value.
CREATE TABLE inherited_values (building_id INTEGER PRIMARY KEY);

INSERT INTO gpkg_contents (table_name, identifier, data_type, srs_id)
VALUES ('observations', 'observations', 'attributes', 0);

INSERT INTO gpkg_contents (table_name, identifier, data_type, srs_id)
SELECT name, name, 'features', srs_id FROM gpkg_contents, sqlite_master
WHERE table_name = 'buildings' AND name IN ('analysed_area', 'not_analysed_area');

INSERT INTO gpkg_geometry_columns (table_name, column_name, geometry_type_name, srs_id, z, m)
SELECT table_name, 'geom', 'MULTIPOLYGON', srs_id, 0, 0 FROM gpkg_contents
WHERE table_name IN ('analysed_area', 'not_analysed_area');

CREATE INDEX IF NOT EXISTS buildings_building_id ON buildings (building_id);
CREATE INDEX reviews_building_id ON reviews (building_id);
