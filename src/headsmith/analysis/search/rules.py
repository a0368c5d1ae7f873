"""Every threshold behind membership and the verdict. docs/methods.md explains each."""

FEW = 4  # sequences, for screening heads and for the first look at a control

# Copying
COPY_ACCURACY = 0.1  # the gain in accuracy over the same tokens with no repeat
COPY_NATS = 1.0  # or the gain in loss, if some head has the induction pattern

# Patterns
PATTERN = 0.2  # an induction score that makes a head a candidate on its own
FAINT_PATTERN = 0.05  # an induction score that does so if the head also seems to matter
PREVIOUS = 0.3  # a previous-token score that makes a head a candidate
PREVIOUS_LOOK = 0.5  # a previous-token score at which a non-member is listed as a look-alike

# Members, in damage unless said otherwise
DIRECT_SHARE = 0.03  # of the summed direct effects of the heads with an induction pattern
RESTORES = 0.02
FEEDS = 0.1  # share of the induction score, averaged over the induction heads
EDGE = 0.05  # a key edge is listed from this effect on
SIDE_EDGE = 0.1  # a query or value edge; noise alone makes some of 0.06

# How many tokens must match
ATTENDS = 0.5  # of its most at any length: with as much, a head has the tokens that it needs
WON = 0.1  # attention that the token before last must win, for its way to be traced
CARRIED = 0.2  # of that, for a head that brings it; and clearly half as much

# Supporting heads
SCREEN_ALL = 48  # with no more heads than this left over, every one is tried
SCREEN_BEST = 16
SUSPECT = 0.02
SUPPORTS = 0.03

# Proof
CONTROLS = 10
PRECISION = 0.1  # the half-width that a group's or control's damage must reach
GLANCE = 3  # sequences, for the first look at a count of heads put back
FAR = 0.04  # from 90%, for that look to settle which way the bisection goes
MOST_SEQUENCES = 256
MOST = 0.9  # "90%", in sufficiency and smear

# Verdict
CARRIES = 0.5
CARRIES_ACCURACY = 0.9  # or this share of the copy accuracy
CARRIES_LITTLE = 0.2
FED = 0.3
