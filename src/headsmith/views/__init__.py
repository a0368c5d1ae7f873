"""Terminal tables, figures and the page. Views read results and nothing else."""
