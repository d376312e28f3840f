# Four faint lesions. Each stands out by 7 deviations in an image, and by 2 in the measurement.
model: lesions
size: 32
lesions: {contrast: 0.15} # 150 HU
task: ct
settings: {views: 4, noise: 0.01, truth: prior}
