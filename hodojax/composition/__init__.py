"""Jobs that put several methods together."""
