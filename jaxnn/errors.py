"""The errors and the warning that jaxnn raises. Each message names the cause and says what to do."""


class JaxnnError(ValueError):
    """The base of every error that bad input can cause."""


class FormulaError(JaxnnError):
    """A formula cannot be parsed, or names a column that is not there."""


class DataError(JaxnnError):
    """A table, or a cell of it, cannot be used."""


class FileError(JaxnnError):
    """A table's or a model's file cannot be read or written."""


class SettingError(JaxnnError):
    """A setting is unknown, out of range, or cannot apply."""


class LimitError(JaxnnError):
    """The job is larger than a documented limit."""


class TrainingError(JaxnnError):
    """No network could be trained."""


class JaxnnWarning(UserWarning):
    """The result stands, but something about it needs attention."""
