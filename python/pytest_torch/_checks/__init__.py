"""The checks. They are plain functions, and work outside pytest too."""
