"""A disk cache of things that are slow to make. Any entry may be deleted at any time.

An entry is the SHA-256 of its content followed by that content. Entries hold the user's models, so
nobody else may read them.
"""

import contextlib
import hashlib
import logging
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from cotenant.errors import OutputError
from cotenant.writing import write_whole

log = logging.getLogger(__name__)

_DIGEST_BYTES = hashlib.sha256().digest_size
_KINDS = ("engines", "int8", "kernels", "shipped", "tf2onnx", "zoo")


def cache_folder() -> Path:
    return Path(os.environ.get("COTENANT_CACHE") or platformdirs.user_cache_dir("cotenant"))


def private_folder(kind: str) -> Path:
    """The cache's folder for this kind of entry. Any that was open to others is closed.

    An existing root is left as it is, since the user may keep other things there.
    """
    root = cache_folder()
    with contextlib.suppress(OSError):  # a write reports a folder that cannot be written
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / kind).mkdir(mode=0o700, exist_ok=True)
    for folder in (root / each for each in {kind, *_KINDS}):
        with contextlib.suppress(OSError):  # it is missing, read-only or another user's
            if _close_to_others(folder):
                for path in folder.rglob("*"):
                    if not path.is_symlink():
                        _close_to_others(path)
    return root / kind


def write_private(path: Path, content: bytes) -> None:
    """The file is private from the start, even in a folder that could not be made so."""
    with contextlib.suppress(OSError):  # the write reports it
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)  # the new file takes this one's mode
        _close_to_others(path)
    write_whole(path, content)


def _close_to_others(path: Path) -> bool:
    """Whether it was open."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & 0o077:
        path.chmod(mode & ~0o077)
    return bool(mode & 0o077)


@dataclass(frozen=True)
class CacheEntry:
    path: Path

    @classmethod
    def keyed(cls, kind: str, *key: object) -> "CacheEntry":
        """Name an entry by everything that would make it invalid."""
        return cls(private_folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:32])

    def read(self) -> bytes | None:
        """The content, or None if the entry is missing or damaged."""
        try:
            with self.path.open("rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        if not digest:  # it is being written
            return None
        if hashlib.sha256(content).digest() == digest:
            return content
        log.info("The cache entry %s is damaged, and will be made again.", self.path)
        return None

    def write(self, content: bytes) -> None:
        """Store atomically. A cache that cannot be written costs time, not the run."""
        try:
            write_private(self.path, hashlib.sha256(content).digest() + content)
        except OutputError as error:
            log.warning("The cache is not kept. %s COTENANT_CACHE names its folder.", error)

    def read_or_make(self, make: Callable[[], bytes]) -> bytes:
        """Of several processes that find the entry missing, one makes it and the rest wait."""
        if (content := self.read()) is not None:
            return content
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # `write` reports a folder that cannot be written
                held.enter_context(filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600))
            if (content := self.read()) is None:
                content = make()
                self.write(content)
        return content
