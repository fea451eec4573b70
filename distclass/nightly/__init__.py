"""Scheduled jobs: job files, the lease, caches, gates and snapshots."""
