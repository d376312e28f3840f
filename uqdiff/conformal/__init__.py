"""Intervals for pixels and regions, with a guarantee over patients. docs/intervals.md gives the method."""
