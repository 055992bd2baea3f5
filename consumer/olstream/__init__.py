"""Exact, exactly-once least squares per key of a Kafka topic."""
