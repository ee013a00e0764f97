"""Online experiments: join the served lists to later events, and compare the arms."""
