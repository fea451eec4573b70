"""The classifiers that are fused."""
