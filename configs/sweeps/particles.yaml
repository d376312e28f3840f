# Figure 15 and Table 7. The table's caption says MRI, but its rows are those of Table 3 at 180 receivers.
over: {solvers.mcgdiff.particles: [16, 64], solvers.fps.particles: [20, 64]}
defaults: {task: scatter_180, solver: "fps,mcgdiff"}
