"""`python -m triga` is the `triga` command."""

from triga.cli import main

main()
