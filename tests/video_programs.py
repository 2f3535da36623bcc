"""Run a virtual screen, ffmpeg and an RTSP server in a namespace."""

import os
import shlex
import sys

from support import ROOT, TRUELAG, wait_until

H264 = ("-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-g", "10", "-pix_fmt", "yuv420p")
RTSP = ("-f", "rtsp", "-rtsp_transport", "tcp")
THREE_FRAMES_LATE = "tmix=frames=4:weights='1 0 0 0'"
"""A filter that gives each frame the picture from three frames before."""
_FFMPEG = ("ffmpeg", "-nostdin", "-loglevel", "fatal", "-probesize", "32", "-fflags", "nobuffer")
_SERVER = """
logDestinations: [file]
logFile: {log}
rtspAddress: 127.0.0.1:8554
rtspTransports: [tcp, udp]
rtpAddress: 127.0.0.1:8000
rtcpAddress: 127.0.0.1:8001
rtmp: false
hls: false
webrtc: false
srt: false
paths:
  all_others:
"""


class Studio:
    """Start the programs between a screen and the probe. Each is killed by the fixture `start`."""

    URL = "rtsp://127.0.0.1:8554"

    def __init__(self, namespace, start, folder):
        self.prefix, self.enter, self._run = namespace.prefix, namespace.enter, namespace.run
        self._start, self._folder, self._log = start, folder, folder / "server.log"
        self.display = None

    def show_timecode(self, *options, size="640x360"):
        """Start a screen with `truelag timecode` on it, and return that program."""
        server = self._start(*self.prefix, "Xvfb", "-displayfd", "1", "-nolisten", "unix", "-screen", "0", f"{size}x24")
        self.display = f":{server.process.stdout.readline().strip()}"
        program = self._start(*self.prefix, *TRUELAG, "timecode", *options, env={**os.environ, "DISPLAY": self.display})
        assert program.process.stderr.readline().startswith("Showing")
        return program

    def serve_rtsp(self):
        (self._folder / "server.yml").write_text(_SERVER.format(log=self._log))
        self._start(*self.prefix, "mediamtx", self._folder / "server.yml")
        self.wait_for_port(8554)

    def film(self, *output, rate_hz=30):
        """Start ffmpeg on the screen."""
        return self._start(*self.prefix, *_FFMPEG, "-f", "x11grab", "-framerate", rate_hz, "-i", self.display, *output)

    def encode_peer(self, rate_hz, ahead_ms, *output):
        """Start ffmpeg on the frames of camera_peer.py, which ends when ffmpeg does."""
        peer = shlex.join(map(str, (sys.executable, ROOT / "tests/camera_peer.py", rate_hz, ahead_ms)))
        raw = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", "400x112", "-framerate", str(rate_hz), "-i", "-")
        ffmpeg = shlex.join((*_FFMPEG, *raw, "-threads", "1", "-flush_packets", "1", *output))
        return self._start(*self.prefix, "bash", "-c", f"exec {ffmpeg} < <({peer} 2>/dev/null)")

    def wait_for_port(self, port):
        wait_until(lambda: self._run(f"ss -Hltn sport = :{port}"))

    def wait_for_streams(self, count):
        wait_until(lambda: self._log.read_text().count("is publishing to path") >= count)

    def probe(self, source, name, *options):
        """Start a probe that records into the folder `name`, and prints JSON."""
        return self._start(
            *self.prefix, *TRUELAG, "probe", f"video:{source}", *options, "-o", self._folder / name, "--json"
        )
