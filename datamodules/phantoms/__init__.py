"""Procedural images that stand in for each data set, so that everything runs without a download."""
