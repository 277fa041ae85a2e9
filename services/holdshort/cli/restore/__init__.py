"""`holdshort restore`"""
