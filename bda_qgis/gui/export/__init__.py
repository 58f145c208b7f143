"""The Export page and the print layout."""
