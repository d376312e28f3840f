"""CT: its acquisitions, a scanner's geometry, and measured scans with their files."""
