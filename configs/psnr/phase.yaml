# For phase retrieval. None of these was tuned. DAPS has the settings of Zhang et al. (2025) for this problem.
daps: {steps: 200, ode_steps: 5, tau: 0.01, gamma: 5.0e-5, langevin_steps: 100}
pnpdm: {gamma: 1.0e-4, langevin_steps: 100}
diffpir: {prox_steps: 10}
reddiff: {start: zero}
