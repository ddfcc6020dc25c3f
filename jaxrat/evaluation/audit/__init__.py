"""Whether a run's highlights deserve belief, judged on dev and without gold rationales."""
