"""The public functions: one for each command, with the same names for its options.

Each checks what it can before it imports torch, so that a slip is answered at once.
"""
