"""The Lightning modules: one trains a prior, one fills a run with draws."""
