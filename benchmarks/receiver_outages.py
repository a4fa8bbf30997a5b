"""What arrives when an MQTT broker and a webhook's server are both down for 10 s.

Two RTSP cameras run throughout, and a third is added, changed and removed meanwhile, through the
control routes. Needs `mediamtx` and `mosquitto` on the path.
"""

import tempfile
from pathlib import Path

from loopback import run_through_outage

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = run_through_outage(Path(scratch), 10)
    print(f"Down for {found.down_seconds:.1f} s, with the health {found.health['status']}")
    print(f"Events: {len(found.raised)} raised")
    for name, arrived in ("MQTT", found.by_mqtt), ("webhook", found.by_webhook):
        print(f"  {sum(each in arrived for each in found.raised)} arrived by {name}")
    print(f"Frames of the other cameras: {found.frame_count}, and {found.lost_frame_count} lost")
