"""What the command promises of every failure."""

USAGE, SETUP, CANNOT_RUN, NOT_FOUND = 2, 125, 126, 127


def assert_refused(result, status, *mentions):
    """The command failed with this status and said why in exactly one line."""
    assert (result.status, result.stdout) == (status, ""), str(result)
    assert result.stderr.startswith("verbena: ")
    assert result.stderr.count("\n") == 1 and result.stderr.endswith("\n")
    for mention in mentions:
        assert str(mention) in result.stderr
