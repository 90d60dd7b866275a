"""An ablation table as one file: its plan, its runs and its report."""
