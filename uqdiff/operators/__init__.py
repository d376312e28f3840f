"""Forward models. They map real images [B, C, H, W] to real measurements [B, m], row by row."""
