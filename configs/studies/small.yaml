model: mixture
cases: 4
draws: 20
sweep_draws: 20 # of one case, as in the paper
