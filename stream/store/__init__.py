"""What Daypart keeps in Redis."""
