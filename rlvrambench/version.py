"""The package's version, and that of the documents it writes."""

__version__ = "0.4.0"
FORMAT_VERSION = 1
