# Four bright lesions in a noisy scan. Each stands out by 37 deviations in an image, and by 2 in the measurement.
model: lesions
size: 32
lesions: {contrast: 0.8} # 800 HU
task: ct
settings: {views: 8, noise: 1.5, truth: prior}
