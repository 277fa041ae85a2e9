"""`holdshort status`"""
