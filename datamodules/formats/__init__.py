"""Readers of the file formats that the data sets come in."""
