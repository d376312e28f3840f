"""Plumbing that every package uses: errors, files, typed settings, and loading a user's code."""

VERSION = "0.4.0"
