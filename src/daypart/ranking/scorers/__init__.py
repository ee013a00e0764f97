"""The scorers, which assign a score to each candidate."""
