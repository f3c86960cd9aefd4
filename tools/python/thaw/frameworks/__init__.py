"""Adapters that give agent frameworks thaw's sandboxes. Each needs its own extra."""
