"""The numbers of a MOT file, as a program or a spreadsheet saved it."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence

MIN_COLUMNS = 6

Row = list[float]

_MAX_VALUE = 1e15
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_GROUPED = {mark: re.compile(rf"-?[1-9]\d?\d?(\{mark}\d{{3}})+([.,]\d+)?") for mark in ",."}
_HEADINGS = {
    "frame": r"frame(id|idx|index|no|num|number)?",
    "id": r"(track|object|obj|target)?id",
    "left": r"left|x|x1|xmin",
    "top": r"top|y|y1|ymin",
    "width": r"w|width",
    "height": r"h|height",
    "score": r"conf|confidence|score",
    "class": r"class(id)?",
    "visibility": r"vis|visibility",
    "right": r"right|x2|xmax",
    "bottom": r"bottom|y2|ymax",
    "centre's x": r"cx|xc|xcent(er|re)|cent(er|re)x",
    "centre's y": r"cy|yc|ycent(er|re)|cent(er|re)y",
}
_USUAL_ORDER = list(_HEADINGS)[:7]


class LineError(ValueError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"line {number}: {cause}")


def numbered_rows(text: str) -> Iterator[tuple[int, Row]]:
    """Each row in MOT's order of columns, with the number of its line."""
    lines = _split(text)
    start = next((at for at, (_, cells) in enumerate(lines) if _is_data(cells)), len(lines))
    if lines and start == len(lines) and "frame" not in _meanings(lines[-1][1]):
        start = 0  # it is no table, and its first line will show why
    has_commas = any("," in cell for _, cells in lines[start:] for cell in cells)
    to_number = _number_reader(lines[start:]) if has_commas else _number
    arrange = _arrangement(*lines[start - 1]) if start else None
    width = _width_without_remarks(lines[start - 1][1], lines[start:]) if start else None
    for number, cells in lines[start:]:
        try:
            yield (
                number,
                arrange(cells, to_number) if arrange else list(map(to_number, cells[:width])),
            )
        except IndexError:
            raise LineError(number, f"there are only {len(cells)} values") from None
        except ValueError as error:
            raise LineError(number, error) from None


def _split(text: str) -> list[tuple[int, list[str]]]:
    """The cells of each line that has any. The last line of numbers shows what parts them."""
    lines = [_uncommented(line.strip(" ")) for line in text.split("\n")]
    sample = next((line for line in reversed(lines) if re.search(r"\d", line)), ",")
    delimiter = next((each for each in ";\t|," if sample.count(each) >= MIN_COLUMNS - 1), None)
    if delimiter is None and not re.search(r"[;|,]", sample):
        lines, delimiter = [line.replace("\t", " ") for line in lines], " "
    reader, rows = csv.reader(lines, delimiter=delimiter or ",", skipinitialspace=True), []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise LineError(reader.line_num, error) from None
    margin = min((next(at for at, cell in enumerate(row) if cell) for _, row in rows), default=0)
    return [(number, cells[margin:]) for number, cells in rows] if margin else rows


def _uncommented(line: str) -> str:
    """NumPy writes a header as a comment."""
    if not line.startswith("#"):
        return line
    return line[1:].strip() if re.match(r"#\W*frame\w*[\s,;|>]+\S", line, re.IGNORECASE) else ""


def _is_data(cells: Sequence[str]) -> bool:
    if list(cells) == list(map(str, range(len(cells)))):  # how pandas heads unnamed columns
        return False
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= min(len(cells), 4)


def _meanings(header: Sequence[str]) -> list[str | None]:
    names = (re.sub(r"^(bbox|bb|box)|[^a-z\d]", "", cell.lower().strip("< ")) for cell in header)
    return [
        next((each for each, form in _HEADINGS.items() if re.fullmatch(form, name)), None)
        for name in names
    ]


def _places(number: int, header: Sequence[str]) -> dict[str, int]:
    """The column of each meaning. MOT's own x and y, after the score, are a place in the world."""
    meanings, places = _meanings(header), {}
    names = [cell.lower().strip("<> ") for cell in header]
    for meaning in filter(None, meanings):
        claims = [at for at, each in enumerate(meanings) if each == meaning]
        if names[7:10] == ["x", "y", "z"]:
            claims = [at for at in claims if at not in (7, 8)] or claims
        claims = [at for at in claims if names[at] not in ("x", "y")] or claims
        if len(claims) > 1:
            rivals = " and ".join(repr(header[at]) for at in claims)
            raise LineError(number, f"the columns {rivals} each name the {meaning}. Keep one")
        places[meaning] = claims[0]
    return places


def _width_without_remarks(
    header: Sequence[str], lines: Sequence[tuple[int, list[str]]]
) -> int | None:
    """A table with a header may have columns of text after its numbers."""
    meanings = _meanings(header)
    for at in range(MIN_COLUMNS, len(header)):
        cells = (row[at] for _, row in lines if len(row) > at)
        if meanings[at] != "score" and not any(map(_NUMBER.fullmatch, cells)):
            return at
    return None


def _arrangement(
    number: int, header: Sequence[str]
) -> Callable[[Sequence[str], Callable[[str], float]], Row] | None:
    """None unless the header shows another order than MOT's."""
    if len(header) < 5:
        return None
    places = _places(number, header)
    is_usual = all(places.get(meaning, at) == at for at, meaning in enumerate(_USUAL_ORDER))
    pairs = zip(_meanings(header), _USUAL_ORDER, strict=False)
    if is_usual and all(found in (None, usual) for found, usual in pairs):
        return None
    has_corners = "width" not in places and "right" in places
    box = ["left", "top", *(["right", "bottom"] if has_corners else ["width", "height"])]
    if missing := [meaning for meaning in ["frame", *box] if meaning not in places]:
        raise LineError(number, f"the header names no column {missing[0]!r}")
    rest = ["score", "class", "visibility"] if "visibility" in places else ["score"]
    columns = [places.get(meaning) for meaning in ["frame", "id", *box, *rest]]

    def arrange(cells: Sequence[str], to_number: Callable[[str], float]) -> Row:
        row = [-1.0 if at is None else to_number(cells[at]) for at in columns]
        if has_corners:
            row[4:6] = row[4] - row[2], row[5] - row[3]
        return row

    return arrange


def _number_reader(lines: Sequence[tuple[int, list[str]]]) -> Callable[[str], float]:
    """For a file with commas inside its cells: they mark either decimals or thousands."""
    cells = {cell for _, row in lines for cell in row if _NUMBER.fullmatch(cell)}

    def marks_decimals(mark: str) -> bool:
        return any(mark in cell and not _GROUPED[mark].fullmatch(cell) for cell in cells)

    decimal = "," if marks_decimals(",") else "." if marks_decimals(".") else None
    thousands = "." if decimal == "," else ","

    def to_number(cell: str) -> float:
        if thousands in cell and _NUMBER.fullmatch(cell):
            if not (decimal and _GROUPED[thousands].fullmatch(cell)):
                raise ValueError(
                    f"it is not clear what the {thousands!r} of {cell[:40]!r} stands for. Save "
                    "the numbers with one kind of decimal mark, and none for thousands"
                )
            cell = cell.replace(thousands, "")
        return _number(cell.replace(",", "."))

    return to_number


def _number(cell: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a number") from None
    if not abs(value) < _MAX_VALUE:
        raise ValueError(f"{cell[:40]!r} is out of range")
    return value
