"""What intake remembers of resources and rejections. It does no I/O."""
