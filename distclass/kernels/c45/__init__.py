"""C4.5 (Quinlan 1993, with the numeric thresholds of Quinlan 1996), boosted by AdaBoost.M1."""
