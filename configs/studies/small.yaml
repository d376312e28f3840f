model: mixture
cases: 2
draws: 40
sweep_draws: 20
