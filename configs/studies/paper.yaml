model: unet
cases: 4
draws: 100
sweep_draws: 100 # of one case, as in the paper
