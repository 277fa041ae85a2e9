"""`holdshort credentials`"""
