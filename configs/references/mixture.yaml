# A Gaussian mixture, fitted to the phantoms. It is the default prior.
model: mixture
size: 64
settings: {}
