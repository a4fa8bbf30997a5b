"""A camera's time."""

_MAX_STEP_SECONDS = 10.0  # time stamps that leap further have been reset
_MIN_STEP_SECONDS = 1e-3


class Clock:
    """It always rises: by the camera's stamps where they are sound, else by ours."""

    def __init__(self, first_seconds: float) -> None:
        self._seconds = first_seconds
        self._stamp: float | None = None
        self._arrived_at: float | None = None

    def forget_stamp(self) -> None:
        """Each connection has stamps of its own."""
        self._stamp = None

    def seconds(self, stamp: float | None, arrived_at: float) -> float:
        if self._arrived_at is not None:
            step = 0.0 if stamp is None or self._stamp is None else stamp - self._stamp
            if not 0 < step < _MAX_STEP_SECONDS:
                step = max(arrived_at - self._arrived_at, _MIN_STEP_SECONDS)
            self._seconds += step
        self._stamp, self._arrived_at = stamp, arrived_at
        return self._seconds
