solvers:
  adaptive: {solver: adaptive}
