"""The stored form of a partition: state-topic records and the disk checkpoint."""
