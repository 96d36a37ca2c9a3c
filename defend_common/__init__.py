"""Plumbing that several packages share. Each module imports only what it needs."""
