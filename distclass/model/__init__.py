"""Preprocessing, members and fusion as one model: fitting it, storing it and scoring with it."""
