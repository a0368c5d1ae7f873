"""The search for the circuit, and its proof. `analysis.find` takes the steps in order."""
