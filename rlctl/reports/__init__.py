"""What people read: the progress display, tables, plots and trackers."""
