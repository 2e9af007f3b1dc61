"""`parl-agents serve`: a live episode's calls as JSON over HTTP. docs/serving.md lists them."""
