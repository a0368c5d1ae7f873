"""Hand-built weights in place of learned ones: closed forms and a few tuned numbers."""
