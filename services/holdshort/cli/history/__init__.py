"""`holdshort history`"""
