"""olstream measured on real Kafka, beside its peers. `python -m benchmarks --help` lists how."""
