"""The Office 365 Management Activity API: subscriptions, content listings and blobs."""
