"""A list of arrays with BatchNorm, which learns handwritten digits across nodes."""
