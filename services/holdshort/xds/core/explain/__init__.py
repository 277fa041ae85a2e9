"""Answers `holdshort explain` and `holdshort plan` from the IR."""
