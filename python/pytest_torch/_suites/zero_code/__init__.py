"""The tests of ``--torch-model``."""
