"""The shape checker behind ``torchtyc`` and ``pytest --torch-shapes``. It has no Python API.

Only ``_worker`` imports torch. It runs under the project's interpreter, so it and ``_common`` use
nothing else outside the standard library.
"""
