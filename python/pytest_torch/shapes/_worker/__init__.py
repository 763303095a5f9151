"""Imports and calls the project's code, under the project's interpreter."""
