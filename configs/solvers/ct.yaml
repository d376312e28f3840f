dps: {steps: 200, zeta: 0.05, relative: true}
daps: {steps: 50, ode_steps: 3, tau: 1.0, relative: true}
ddrm: {steps: 50}
ddnm: {steps: 50}
diffpir: {steps: 100}
pnpdm: {iterations: 30, sde_steps: 30, rho_max: 3.0, rho_min: 0.05, rho_decay: 0.85}
fps: {steps: 30, particles: 20}
mcgdiff: {steps: 40, particles: 16}
reddiff: {steps: 200, weight: 30.0, relative: true}
mmps: {steps: 30, cg_steps: 3, sigma_max: 20.0, precondition: true}
