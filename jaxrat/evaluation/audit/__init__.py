"""Whether a run's highlights deserve belief, judged without gold rationales."""
