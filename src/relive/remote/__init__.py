"""Training from games outside Python, and from Ray actors. The client needs only NumPy."""

from relive.remote.client import GameClient, ServerError

__all__ = ["GameClient", "ServerError"]
