"""`holdshort rollback`"""
