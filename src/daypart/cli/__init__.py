"""The CLI. Each command's module defines `add_arguments(parser)` and `run(args)`."""
