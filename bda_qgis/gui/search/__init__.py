"""The dialog that searches imagery catalogs."""
