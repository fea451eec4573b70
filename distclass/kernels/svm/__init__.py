"""Kernel support vector machines: kernel values, the dual solver, decisions and probabilities."""
