"""The entry point for `python -m jitai`."""

from jitai.cli import main

main()
