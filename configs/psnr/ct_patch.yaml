mmps: {steps: 26, cg_steps: 2, sigma_max: 3.0, sigma_min: 0.002, precondition: true, matrix_free: true, inner_steps: 3}
