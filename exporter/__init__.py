"""Moves Microsoft's security logs through Redis to a SIEM.

Nothing is imported here: gevent must patch the standard library before ssl is loaded.
"""
