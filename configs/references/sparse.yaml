# Heavy-tailed wavelet coefficients, fitted to the phantoms. At 64 px its reference takes minutes a case.
model: sparse
size: 32
fit: {grain: 0.02} # 20 HU, as a real scan has
task: ct
settings: {views: 6} # for the tasks that have them, unless the user gives others
