"""The sets of inputs that a comparison runs on."""

import dataclasses
from pathlib import Path
from typing import Any

from natsort import natsorted

from cotenant.errors import InputError
from cotenant.tools.array_files import ARRAY_FILES, is_path, read_arrays
from cotenant.tools.inputs import Request


@dataclasses.dataclass(frozen=True)
class Sample:
    name: str  # empty if it is the only one
    values: Any

    def within(self, request: Request) -> Request:
        """A file is read only now, so that a large set is never in memory at once."""
        values = read_arrays(self.values) if is_path(self.values) else self.values
        return dataclasses.replace(request, values=values)


def samples_of(inputs: Any) -> list[Sample]:
    """One set of inputs, a folder of them, or a list of either."""
    samples = []
    for index, each in enumerate(inputs if isinstance(inputs, list | tuple) else [inputs]):
        if not is_path(each):
            samples.append(Sample(f"inputs[{index}]", each))
        elif (folder := Path(each).expanduser()).is_dir():
            files = natsorted(folder.glob(ARRAY_FILES))
            if not files:
                raise InputError(f"{each} has no .npy or .npz file. Save inputs with numpy.save.")
            samples += [Sample(str(file), file) for file in files]
        else:
            samples.append(Sample(str(each), each))
    if not samples:
        raise InputError("The list of inputs is empty. Give at least one set, or leave it out.")
    return samples if len(samples) > 1 else [Sample("", samples[0].values)]
