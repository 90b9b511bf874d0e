"""Benchmarks and the demo. docs/development.md says how to add a benchmark."""
