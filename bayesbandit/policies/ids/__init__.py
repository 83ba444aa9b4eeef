"""Information-directed sampling: what each arm costs and teaches, and the mixture that trades the two best."""
