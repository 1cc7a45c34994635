"""Each module has `run(pods)`, which measures and returns a Report."""
