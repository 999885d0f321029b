"""The model: from raw observations to legal actions and values."""
