"""Gradient-boosted trees, grown by LightGBM."""

from distclass.members.gbm.member import GBM

__all__ = ["GBM"]
