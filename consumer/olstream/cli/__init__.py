"""The commands: one module each, which reads options, calls the library and prints."""
