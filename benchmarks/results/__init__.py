"""The benchmark that writes docs/results.md, from the figures of the other benchmarks."""
