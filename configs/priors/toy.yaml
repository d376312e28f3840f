dataset: toy
profiles:
  small: &toy
    size: 4
    mlp: {width: 128, depth: 3}
    train:
      steps: 12000
      batch: 512
      lr: 2.0e-3
      warmup: 100
      decay_after: 1000
      ema: 0.999
      every: 2000
      log_sigma_mean: 0.3
      log_sigma_std: 1.5
      validation_images: 4096
      preview_images: 0
  paper: *toy # the paper does not give its MLP's size
