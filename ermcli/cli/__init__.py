"""The commands: thin callers of the Python API."""
