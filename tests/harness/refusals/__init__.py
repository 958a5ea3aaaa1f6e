"""What real providers refuse.

A rule is a function of a `Call` that raises `Refusal`. `sdk_types` has those that come from the
official SDKs' request types. The others come from the providers' documentation, and from errors that
their users have reported. `harness.kinds` says which provider has which.
"""


class Refusal(Exception):
    """A provider's error about a request. `param` is the field at fault."""

    def __init__(self, message, param=None, *, status=400, code="invalid_request_error"):
        super().__init__(message)
        self.message = message
        self.param = param
        self.status = status
        self.code = code


def require(condition, message, param=None, **how):
    if not condition:
        raise Refusal(message, param, **how)


def unsupported(*names):
    """The rule that none of these fields has a value."""

    def rule(call):
        for name in names:
            message = f"Unsupported parameter: '{name}' is not supported with this model."
            require(call.body.get(name) is None, message, name, code="unsupported_parameter")

    return rule


def within(name, least, most=float("inf")):
    """The rule that a number, if it is given, is in this range."""

    def rule(call):
        value = call.body.get(name)
        message = f"Invalid '{name}': expected a value from {least} to {most}, but got {value}."
        require(value is None or least <= value <= most, message, name)

    return rule


def key_in(*headers):
    """The rule that one of these headers has a key."""

    def rule(call):
        given = [call.headers.get(name, "").removeprefix("Bearer").strip() for name in headers]
        require(any(given), f"No API key in {' or '.join(headers)}.", status=401, code="authentication_error")

    return rule
