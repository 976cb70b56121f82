"""`python -m wherry_distributed` is `wherry launch`."""

from wherry._cli import run

from .launcher.command import launch

run(launch)
