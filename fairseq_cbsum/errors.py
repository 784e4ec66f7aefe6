"""The error that users can mend themselves."""


class CbsumError(Exception):
    """Bad input or settings. The message names the file or flag, the place and the cause."""
