"""`holdshort watch`"""
