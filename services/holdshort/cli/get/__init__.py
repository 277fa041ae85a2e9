"""`holdshort get`"""
