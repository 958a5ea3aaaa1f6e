"""`make demo`: a Python agent answers questions from documents, and a Go agent checks each sentence."""
