"""Table readers, feature stores, model files and predictions."""
