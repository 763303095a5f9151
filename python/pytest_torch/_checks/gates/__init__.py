"""Release gates: metrics and speed against their recorded baselines."""
