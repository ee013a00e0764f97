"""Product rules, which adjust a list after scoring."""
