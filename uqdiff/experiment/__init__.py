"""What the commands that draw have in common, from the plan of an evaluation to its finished run."""
