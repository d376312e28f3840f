over: {task.views: [10, 20, 30, 40]}
defaults: {task: ct}
