"""The single implementation of profiles and ranking. It does no I/O."""
