model: mixture
cases: 4
draws: 20
sweep_draws: 10
