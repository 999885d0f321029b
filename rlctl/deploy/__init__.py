"""Using a trained policy: from Python, in evaluation, and exported."""
