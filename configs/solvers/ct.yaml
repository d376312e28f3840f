daps: {steps: 50, ode_steps: 3}
