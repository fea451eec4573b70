"""The parts of `evaluate`: outer splits, the fits on them, and the figures that their answers give."""
