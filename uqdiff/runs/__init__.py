"""A run on disk: its identity, its cases, its draws and their scores. docs/runs.md describes the format."""
