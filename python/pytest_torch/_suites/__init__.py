"""Tests that are generated: from a subclass, or from the command line."""
