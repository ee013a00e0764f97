"""The profile agent: from event batches to stored profiles."""
