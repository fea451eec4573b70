"""Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt 1997) on features cut at quantiles."""
