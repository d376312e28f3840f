"""Intervals for pixels and regions, with a guarantee over patients. docs/guarantee.md gives the method."""
