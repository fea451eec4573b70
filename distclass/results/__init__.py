"""The verbs that look at what is stored, the output of a job among it."""
