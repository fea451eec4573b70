"""Multinomial regression with a ridge or lasso penalty."""
