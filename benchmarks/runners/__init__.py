"""Programs that run everything but `rlctl train`, each in a process of its own.

Each takes a `Work` as JSON and a folder, and writes a metrics.jsonl there as rlctl does.
"""
