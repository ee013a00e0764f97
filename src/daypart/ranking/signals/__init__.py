"""The inputs of the `blend` scorer, computed from a profile and a candidate list."""
