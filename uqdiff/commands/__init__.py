"""What the commands do, from checked options to files on disk."""
