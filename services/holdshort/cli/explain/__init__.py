"""`holdshort explain`"""
