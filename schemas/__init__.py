"""Messages, settings and errors: the types that every other layer shares."""
