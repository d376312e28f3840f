# The small prior of the benchmark's exam `network`, in the folder chest_32/, whose README is its model card.
defaults: {task: ct}
presets: ct # those of the other exams, and not those for patch priors
pixel_mm: [7.6, 17.6] # the sizes that it saw in training, with the zoom of the augmentation
