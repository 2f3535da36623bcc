"""Probe a Wi-Fi-like profile through `emulate`, at 500 Hz for one whole pass, and compare the result with the profile.

rtt_wire includes the relay's error in both directions. rtt also includes the time that the probe and the reflector take
to wake, which the last row shows by itself.
"""

import json
import signal
import tempfile
from pathlib import Path

from harness import TRUELAG, Targets, free_port, serving, truelag_json

import truelag

SECONDS, RATE = 30, 500
WIFI = {"base_s": 0.003, "jitter_s": 0.001, "stall_every_s": 5, "stall_length_s": 0.1, "loss": 0.02, "loss_burst": 3}


def main():
    print(__doc__)
    profile = truelag.Profile.from_parameters({"link": {**WIFI, "period_s": 1 / RATE, "duration_s": SECONDS}})
    far, near = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "wifi.json"
        profile.save(path)
        emulate = ["emulate", path, "--channel", "link", "--listen", near, "--to", far, "--json"]
        with serving(*TRUELAG, "reflect", "--listen", far), serving(*TRUELAG, *emulate) as relay:
            probed = truelag_json("probe", near, "--rate", RATE, "--duration", SECONDS, "-o", Path(folder) / "run")
            relay.send_signal(signal.SIGINT)
            own = json.load(relay.stdout)
            direct = truelag_json("probe", far, "--rate", RATE, "--duration", 5, "-o", Path(folder) / "direct")

    wanted = profile["link"].summary()
    wanted["loss_share"] = wanted["lost"] / (wanted["lost"] + wanted["count"])
    rows = {"profile": wanted, **{name: probed["streams"][name] for name in ("rtt", "rtt_wire")}}
    rows["no relay"] = direct["streams"]["rtt"]
    print(f"{'':10}{'p50 ms':>10}{'p99 ms':>10}{'lost %':>10}")
    for name, row in rows.items():
        print(f"{name:10}{row['p50_s'] * 1e3:10.3f}{row['p99_s'] * 1e3:10.3f}{row['loss_share'] * 100:10.3f}")
    error = ", ".join(f"{key[:-2]} {seconds * 1e6:.0f} µs" for key, seconds in own["forward"]["error"].items())
    print(f"The relay's own error: {error}. Real-time priority: {own['realtime']}.")
    targets = Targets()
    for name in ("rtt_wire", "rtt"):
        targets.at_most(f"{name}'s p50 from the profile's, ms", abs(rows[name]["p50_s"] - wanted["p50_s"]) * 1e3, 0.2)
    targets.at_most(
        "loss from the profile's, as a share of it", abs(rows["rtt"]["loss_share"] / wanted["loss_share"] - 1), 0.1
    )
    targets.exit()


if __name__ == "__main__":
    main()
