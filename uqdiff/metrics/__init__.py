"""Accuracy and uncertainty, computed in float64 from draws that arrive in pieces."""
