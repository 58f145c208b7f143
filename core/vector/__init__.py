"""Reading, writing and reprojecting vector layers."""
