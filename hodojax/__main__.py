"""`python -m hodojax` is the `hodojax` command."""

from hodojax.cli import main

main()
