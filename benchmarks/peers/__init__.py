"""Other ways to move sign-ins into Redis, each written as its docs advise. None deduplicates."""
