"""The errors and the warning that jaxnn raises. Each message names the cause and says what to do."""


class JaxnnError(ValueError):
    """The base of every error that bad input can cause.

    Examples:
        >>> issubclass(jaxnn.errors.DataError, jaxnn.JaxnnError), issubclass(jaxnn.JaxnnError, ValueError)
        (True, True)
    """


class FormulaError(JaxnnError):
    """A formula cannot be parsed, or names a column that is not there.

    Examples:
        >>> jaxnn.fit("Species ~ Petal.Widht", iris)
        Traceback (most recent call last):
        jaxnn.errors.FormulaError: The table has no column 'Petal.Widht'. ...
    """


class DataError(JaxnnError):
    """A table, or a cell of it, cannot be used.

    Examples:
        >>> jaxnn.fit("Species ~ .", iris[:50])
        Traceback (most recent call last):
        jaxnn.errors.DataError: The response 'Species' has a single value, 'setosa', in every row. ...
    """


class FileError(JaxnnError):
    """A table's or a model's file cannot be read or written.

    Examples:
        >>> jaxnn.load("lost.jaxnn")
        Traceback (most recent call last):
        jaxnn.errors.FileError: Cannot load lost.jaxnn: no such file or directory.
    """


class SettingError(JaxnnError):
    """A setting is unknown, out of range, or cannot apply.

    Examples:
        >>> jaxnn.fit("Species ~ .", iris, decay=-1)
        Traceback (most recent call last):
        jaxnn.errors.SettingError: decay=-1 cannot be: give a number, zero or more.
    """


class LimitError(JaxnnError):
    """The job is larger than a documented limit.

    Examples:
        >>> jaxnn.neuralnet("Species ~ .", iris, hidden=[2] * 101)
        Traceback (most recent call last):
        jaxnn.errors.LimitError: hidden lists 101 layers, and the limit is 100.
    """


class TrainingError(JaxnnError):
    """No network could be trained.

    Examples:
        >>> jaxnn.neuralnet("Petal.Width ~ Petal.Length", iris, hidden=0, algorithm="backprop", learningrate=1)
        Traceback (most recent call last):
        jaxnn.errors.TrainingError: Every repetition diverged: its error grew without bound. ...
    """


class JaxnnWarning(UserWarning):
    """The result stands, but something about it needs attention.

    Examples:
        >>> import warnings
        >>> model = jaxnn.fit("Petal.Width ~ Petal.Length + Sepal.Width", iris, hidden=[], decay=0)
        >>> with warnings.catch_warnings(action="ignore", category=jaxnn.JaxnnWarning):
        ...     far = model.predict({"Petal.Length": [50], "Sepal.Width": [3]})
    """
