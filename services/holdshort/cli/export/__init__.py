"""`holdshort export`"""
