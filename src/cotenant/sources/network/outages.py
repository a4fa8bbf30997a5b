"""The ways in which a connection fails. No message holds the URL, which may hold a password."""

import av

SILENCE_SECONDS = 4
# Longer, since FFmpeg answers its first timeout with a packet that it was holding back.
SOCKET_SECONDS = SILENCE_SECONDS + 0.5
NO_PICTURES = "it sends no pictures that can be decoded"
WRONG_LOGIN = "the user name or password is wrong"


class Outage(Exception):
    """What a new connection may mend."""

    fix = "Check the URL."


class Refusal(Outage):
    """What only the user can mend."""


class Oversized(Refusal):
    fix = "Scale it down."


class Busy(Outage):
    """The server answered that it cannot serve the request at present."""


class NotVideo(Outage):
    """The server answered with something that FFmpeg cannot open."""


def outage_of(error: Exception) -> Outage:
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return Refusal(WRONG_LOGIN)
    cause = getattr(error, "strerror", None) or "the stream ended"
    if isinstance(error, av.HTTPServerError):
        return Busy(cause)
    return NotVideo(cause) if isinstance(error, av.InvalidDataError | EOFError) else Outage(cause)
