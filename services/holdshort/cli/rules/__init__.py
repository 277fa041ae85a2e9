"""`holdshort rules`"""
