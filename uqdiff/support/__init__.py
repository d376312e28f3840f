"""Plumbing that every package uses: errors, files, typed settings, and loading a user's code."""
