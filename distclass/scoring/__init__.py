"""The one way in which rows meet a model."""
