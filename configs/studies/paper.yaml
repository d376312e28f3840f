model: unet
cases: 4
draws: 100
sweep_draws: 100
