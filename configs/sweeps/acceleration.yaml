over: {task.acceleration: [2, 4, 6, 8]}
defaults: {task: mri_x4}
