"""Answers `holdshort explain` from the IR."""
