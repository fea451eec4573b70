"""The parts of `run`: job files, steps, incremental scoring, gates, and the record of it all."""

from distclass.pipeline.rescore.describe import describe_output

__all__ = ["describe_output"]
