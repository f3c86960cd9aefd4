"""A sandbox provider for Inspect AI: `pip install 'thaw[inspect]'`, then `sandbox="thaw"`."""

from .environment import ThawSandboxEnvironment

__all__ = ["ThawSandboxEnvironment"]
