"""The exception that reports invalid input or usage to the user."""


class InputError(ValueError):
    """Invalid input or usage. The message is one line: the file or option, the cause, and the remedy.

    Attributes:
        option: The `super_resolve` keyword or command-line option at fault (`frame_times`), or None.
        detail: The cause and the remedy, without the `--option value:` prefix of the message.
    """

    def __init__(self, detail: str, *, option: str | None = None, value: object = None) -> None:
        """Format the message as `--option value: detail`, omitting the parts that are None."""
        self.option, self.detail = option, detail
        if option is None:
            super().__init__(detail)
        else:
            flag = f"--{option.replace('_', '-')}"
            super().__init__(f"{flag}: {detail}" if value is None else f"{flag} {value}: {detail}")
