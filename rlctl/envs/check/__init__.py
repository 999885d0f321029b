"""The start-up check: tries an env before a run, to learn its spaces and how it may be used."""
