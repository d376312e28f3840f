dps: {steps: 40, zeta: 0.086, relative: true}
daps: {steps: 80, ode_steps: 1, tau: 1.0, relative: true, sigma_max: 1.0, sigma_min: 0.011, matrix_free: true, inner_steps: 5}
ddrm: {steps: 80, eta: 0.96}
ddnm: {steps: 40, eta: 0.92}
diffpir: {steps: 80, lam: 1.0, zeta: 1.0, matrix_free: true, inner_steps: 5}
pnpdm: {iterations: 20, sde_steps: 15, rho_max: 0.7, rho_min: 0.01, rho_decay: 0.82, matrix_free: true, inner_steps: 5}
fps: {steps: 80, particles: 1, eta: 0.98}
mcgdiff: {steps: 40, particles: 2, kappa: 1.4e-05}
reddiff: {steps: 80, lr: 0.22, weight: 39.0, weighting: sqrt, relative: true, matrix_free: true}
mmps: {steps: 20, cg_steps: 3, sigma_max: 4.0, sigma_min: 0.001, precondition: true, matrix_free: true, inner_steps: 3}
pigdm: {steps: 40, eta: 0.4, weight: 0.88, matrix_free: true, inner_steps: 5}
kinetic: {steps: 80, sigma_max: 0.9, sigma_min: 0.01, sigma_trusted: 0.2, matrix_free: true, inner_steps: 5}
