"""Installing the engine in its own Python environment, and running its jobs."""
