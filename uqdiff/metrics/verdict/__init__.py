"""The verdict on a solver: the evidence from its draws, the judgement, and the words for it."""
