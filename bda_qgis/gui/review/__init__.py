"""The Review page, its window and its map tools."""
