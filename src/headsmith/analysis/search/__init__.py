"""The search for the circuit, and its proof. `find` tells the whole story in order."""
