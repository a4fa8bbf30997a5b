"""What a tracker remembers, and how compiled code, which takes no list of arrays, finds it."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from cotenant.tracking.compiled import inner
from cotenant.tracking.records import DEAD, SCENE, TRACK, Array


class Memory:
    """Its arrays are never replaced, so `whereabouts` holds for as long as it lives."""

    def __init__(self, scenes: Array, tracks: Array, galleries: Array) -> None:
        arrays = [np.require(each, requirements=("C", "W")) for each in (scenes, tracks, galleries)]
        self.scenes, self.tracks, self.galleries = arrays
        addresses = [each.ctypes.data for each in arrays]
        self.whereabouts = np.array([*addresses, *galleries.shape], np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.scenes, self.tracks, self.galleries)  # a copy has other addresses

    def with_more_slots(self) -> "Memory":
        room = np.zeros(max(16, len(self.tracks) // 2), TRACK)
        room["state"] = DEAD
        galleries = np.pad(self.galleries, ((0, len(room)), (0, 0), (0, 0)))
        return Memory(self.scenes, np.concatenate([self.tracks, room]), galleries)


@intrinsic
def _pointer_to(_typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


@inner
def arrays_at(whereabouts: Array) -> tuple[Array, Array, Array]:
    scenes, tracks, galleries, slots, looks, length = whereabouts
    return (
        numba.carray(_pointer_to(scenes), 1, SCENE),
        numba.carray(_pointer_to(tracks), slots, TRACK),
        numba.carray(_pointer_to(galleries), (slots, looks, length), np.float32),
    )
