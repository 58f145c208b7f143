"""Reading, validating, mosaicking and tiling imagery on one metric grid."""
