"""`python -m s4hci`."""

from s4hci.cli import main

main()
