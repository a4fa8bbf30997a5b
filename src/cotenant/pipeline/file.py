"""The TOML file that describes a pipeline and its run."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import sys
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cotenant.data.source import Source
from cotenant.errors import UsageError, unknown
from cotenant.errors.urls import is_url
from cotenant.picture_models.detector_model import Detector
from cotenant.runtime.stage import Stage
from cotenant.stages import STAGE_KINDS
from cotenant.stages.embedder import Embedder
from cotenant.text_files import read_text
from cotenant.user_code import look_up
from cotenant.vision.labels import COCO
from cotenant.zoo import hub

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

MODEL_ROLES = {"detector": Detector, "embedder": Embedder}

_MAX_BYTES = 1 << 20
_RUN_HINTS = {"out": list[str], "events": list[str], "frame_rate": float}
_RUN_HINTS |= dict.fromkeys(["snapshots", "clips", "rotate", "keep"], str)
_RUN_HINTS |= dict.fromkeys(["clip_before_seconds", "clip_after_seconds"], float)
_LISTS = ("sources", "out", "events", "plugins")  # one item may stand alone
_URLS = ("url", "out", "events")
_NAMES = ("labels", "alphabet")  # a file of them, or a list of the names themselves
_MODEL_FILES = ("plugins", "model", "darknet_cfg", "calibration")
_PATHS = (*_URLS, *_NAMES, *_MODEL_FILES, "detections", "certificate")
_FOLDERS = ("snapshots", "clips")
_CODE = ("plugins", "head", "function")
_VARIABLE = re.compile(r"\$\{(COTENANT_\w+)\}")


@dataclass
class PipelineFile:
    """Models, stages and sources stay tables until they are asked for, so flags can change them."""

    path: Path | None = None
    settings: Table = field(default_factory=dict)  # by the keywords of `Pipeline`
    run_keywords: Any = field(default_factory=dict)
    source_tables: list[Table] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, keywords: Mapping[str, Any], *, trust_code: bool) -> PipelineFile:
        """`keywords` are those of `Pipeline`, with their types."""
        reader = _Reader(path.expanduser(), trust_code)
        hints = {**keywords, **_RUN_HINTS, "stages": Any, "sources": Any}
        settings = reader.table("", _parsed(reader.path), hints)
        for role in MODEL_ROLES.keys() & settings.keys():
            table = {"model": settings[role]} if isinstance(settings[role], str) else settings[role]
            settings[role] = reader.table(f"[{role}]", table, _hints(MODEL_ROLES[role]))
        settings["stages"] = list(reader.stages(settings.get("stages", [])))
        sources = list(reader.sources(settings.pop("sources", [])))
        run_keywords = {key: settings.pop(key) for key in _RUN_HINTS if key in settings}
        return cls(reader.path, settings, run_keywords, sources)

    def sources(self) -> list[Source]:
        return [Source(**table) for table in self.source_tables]

    def pipeline_keywords(self) -> dict[str, Any]:
        keywords = dict(self.settings)
        for role in MODEL_ROLES.keys() & keywords.keys():
            table = keywords[role]
            keywords[role] = None if table.get("model") == "none" else MODEL_ROLES[role](**table)
        return keywords | {"stages": [_stage(**table) for table in keywords.get("stages", ())]}


def _parsed(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path, kind="a pipeline file", most_bytes=_MAX_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not TOML: {error}. Put text in quotes, and Windows paths in 'single' ones."
        ) from None


def _stage(kind: str, **keywords: Any) -> Stage:
    if kind in STAGE_KINDS:
        return STAGE_KINDS[kind](**keywords)
    own = look_up(kind)
    if not (isinstance(own, type) and issubclass(own, Stage)):
        raise UsageError(f"{kind} is not a subclass of cotenant.Stage.")
    try:
        return own(**keywords)
    except TypeError as error:
        raise UsageError(f"The stage {kind} cannot be made from its keys: {error}.") from error


@dataclass
class _Reader:
    path: Path
    trust_code: bool

    def sources(self, given: Any) -> Iterator[Table]:
        if not isinstance(given, list):
            with self._at(""):
                raise UsageError("Start each source with [[sources]], in double brackets.")
        for number, each in enumerate(given, 1):
            table = {"url": each} if isinstance(each, str) else each
            table = self.table(f"source {number}", table, _hints(Source) | {"url": str | int})
            with self._at(f"source {number}"):
                Source(**table)
            yield table

    def stages(self, given: Any) -> Iterator[Table]:
        if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
            raise UsageError(f"{self.path}: start each stage with [[stages]], in double brackets.")
        for number, table in enumerate(given, 1):
            where, kind = f"stage {number}", table.get("kind")
            with self._at(where):
                if not isinstance(kind, str):
                    raise UsageError(f"Set its kind to one of: {', '.join(STAGE_KINDS)}.")
                if ":" in kind:  # the user's own class, whose keys are its own affair
                    self._check_trust("function", kind)
                    yield table | {"kind": self._located("function", kind)}
                    continue
                if kind not in STAGE_KINDS:
                    raise UsageError(unknown("kind", kind, STAGE_KINDS))
            hints = _hints(STAGE_KINDS[kind])
            yield self.table(where, table, hints | {"kind": str}, required=list(hints)[:1])

    def table(self, where: str, table: Any, hints: Table, required: Any = ()) -> Table:
        from cotenant.pipeline.file_keys import check_table  # pydantic is slow to import

        with self._at(where):
            for key, value in table.items() if isinstance(table, dict) else ():
                self._check_trust(key, key)
                if isinstance(value, str) and key in (*_LISTS, "classes"):
                    table[key] = value.split(",") if key == "classes" else [value]
            check_table(table, hints, required)
            return {key: self._located(key, value) for key, value in table.items()}

    def _check_trust(self, key: str, what: str) -> None:
        if key == "trust_code" or (key in _CODE and not self.trust_code):
            # A file cannot vouch for itself.
            fix = "Leave it out, and" if key == "trust_code" else "If you trust the file,"
            raise UsageError(
                f"{what} runs code. {fix} pass --trust-code (in Python, trust_code=True)."
            )

    def _located(self, key: str, value: Any) -> Any:
        """Paths start from the file's folder, so that it works from any other."""
        if isinstance(value, list) and key not in _NAMES:
            return [self._located(key, each) for each in value]
        if not isinstance(value, str):
            return value
        value = _VARIABLE.sub(_from_environment, value) if key in _URLS else value
        if key in _FOLDERS:
            return str(self.path.parent / Path(value).expanduser())
        is_path = key in _PATHS or (key in _CODE and ".py:" in value)
        is_name = value in ("-", "none") or value.isdecimal() or value.startswith(hub.PREFIX)
        is_name |= (key, value) == ("labels", COCO)
        if not is_path or is_name or is_url(value) or self.path.parent == Path():
            return value
        return str(self.path.parent / Path(value).expanduser())

    @contextlib.contextmanager
    def _at(self, where: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.path}{where and ', '}{where}: {error}") from None


def _from_environment(found: re.Match[str]) -> str:
    if (value := os.environ.get(found[1])) is None:
        raise UsageError(f"The environment variable {found[1]} is not set. Set it before the run.")
    # In a login or a query it is one value, whatever characters it holds.
    before, after = found.string[: found.start()], found.string[found.end() :]
    is_one_value = "://" in before and ("?" in before or "@" in after.partition("/")[0])
    return quote(value, safe="") if is_one_value else value


def _hints(kind: Any) -> Table:
    hints = typing.get_type_hints(kind) | {"model": str}
    return {each.name: hints[each.name] for each in dataclasses.fields(kind)}
