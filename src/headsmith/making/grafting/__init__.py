"""Hand-built Q and K in place of learned ones: closed forms and linear solves, no gradients."""
