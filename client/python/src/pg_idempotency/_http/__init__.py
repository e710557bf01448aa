"""What the integrations with web frameworks have in common."""
