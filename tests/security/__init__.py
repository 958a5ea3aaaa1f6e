"""What docs/security.md promises: keys, roles, TLS, contained plans, limits and kept secrets."""
