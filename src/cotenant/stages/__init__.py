"""The built-in stages, a file each. They use the same contract as a user's."""

from typing import Any

from cotenant.stages.actions import Actions
from cotenant.stages.classifier import Classifier
from cotenant.stages.detect import Detect
from cotenant.stages.features import Features
from cotenant.stages.function import Function
from cotenant.stages.pose import Pose
from cotenant.stages.redact import Redact
from cotenant.stages.text import Text

# Each is a dataclass. A kind is also a flag, and its fields are the keys of a pipeline file.
STAGE_KINDS: dict[str, Any] = {
    "detect": Detect,
    "text": Text,
    "classifier": Classifier,
    "features": Features,
    "pose": Pose,
    "actions": Actions,
    "function": Function,
    "redact": Redact,
}
