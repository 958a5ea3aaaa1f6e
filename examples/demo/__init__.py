"""`make demo`: a Go agent splits a document, and Python agents summarise it under a budget."""
