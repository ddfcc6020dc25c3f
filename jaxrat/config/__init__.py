"""From flags and keywords to the settings of a run."""
