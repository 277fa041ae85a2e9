"""`holdshort schemas`"""
