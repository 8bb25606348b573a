class ExportError(ValueError):
    """The model cannot be written as a file that trains as the model does."""


class ConversionError(ExportError):
    """The framework's tracer or its converter failed."""
