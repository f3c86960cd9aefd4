"""The live interpreter. guest-init starts it, and sends it cells as frames of the guest wire.

It runs under whatever Python the image has, from 3.8 on, and imports little before it is needed.
"""
