"""The search for the circuit, and its proof. `search` tells the whole story in order."""
