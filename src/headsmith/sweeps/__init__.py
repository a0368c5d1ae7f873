"""One job on many models, here or on Ray, and able to resume: `timeline` and `compare`."""
