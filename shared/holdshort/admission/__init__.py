"""Parsing and admission of documents, shared by intake and the commands. It does no I/O."""
