"""From a building's pixel statistics to its grade."""
