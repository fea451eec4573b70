"""What `benchmarks.speed` times. Each peer gets all cores, and its fastest way that we know."""
