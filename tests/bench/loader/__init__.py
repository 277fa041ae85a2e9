"""The loader's benchmarks. Name some to run only those: `python -m tests.bench.loader start`."""
