"""Microsoft's login service and Graph API: clouds, tokens, HTTP and error classification."""
