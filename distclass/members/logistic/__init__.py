"""Multinomial regression along a path of ridge and lasso penalties."""

from distclass.members.logistic.member import Logistic

__all__ = ["Logistic"]
