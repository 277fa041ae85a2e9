"""The loader's pure logic, free of I/O."""
