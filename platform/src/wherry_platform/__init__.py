"""Wherry's platform: from a data file to a served model, over HTTP. `wherry platform serve` starts the server."""

from .client import Client, PlatformError

__all__ = ["Client", "PlatformError"]
