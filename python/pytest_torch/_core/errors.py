"""What is raised or warned besides AssertionError (a failed check) and ValueError (misuse)."""


class NotApplicable(ValueError):
    """A check has nothing to look at in this model or these inputs. A set of checks skips it."""


class NativeBackendError(RuntimeError):
    """A device has no working native kernels, and ``--torch-require-native`` is set."""


class NativeBackendWarning(RuntimeWarning):
    """A device has no working native kernels, so its tensors take the slower portable path."""
