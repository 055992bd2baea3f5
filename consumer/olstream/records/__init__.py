"""Bytes and files to arrays, and arrays to records."""
