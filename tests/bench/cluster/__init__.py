"""The cost of replicas. Name some to run only those: `python -m tests.bench.cluster roll`."""
