"""The result GeoPackage as an SQLite database: metadata, migrations and totals. Standard library only."""
