"""What is kept on disk: the work directory, stored logits, calibrators and the cache."""
