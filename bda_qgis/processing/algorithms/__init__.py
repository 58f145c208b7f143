"""One Processing algorithm for each file, named after its id."""
