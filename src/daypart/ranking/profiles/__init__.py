"""Profile arithmetic: apply events to serialized profiles, and decode them."""
