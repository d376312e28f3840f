"""MRI: its acquisition, and the files of measured k-space."""
