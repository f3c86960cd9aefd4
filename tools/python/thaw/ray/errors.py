"""What can go wrong only on a cluster."""

from ..errors import StoppedError


class NodeLostError(StoppedError):
    """The sandbox's node has died, or cannot be reached. The call may or may not have run."""
