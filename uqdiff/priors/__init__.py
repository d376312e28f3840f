"""Priors: denoisers D(x, sigma) = E[x0 | x0 + sigma * noise], in EDM units."""
