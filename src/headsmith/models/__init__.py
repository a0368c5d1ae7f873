"""The only code that knows transformers: loading, running with interventions, weights."""
