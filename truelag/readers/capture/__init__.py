"""pcap and pcapng files of time protocols. Offsets are those of the capturing host's clock, by its capture stamps."""

from __future__ import annotations

from truelag.core.clock_log import ClockLog
from truelag.core.errors import TruelagError
from truelag.readers.capture.exchanges import Exchanges
from truelag.readers.capture.file import CaptureFile, recognises
from truelag.readers.capture.ptp_traffic import PtpTraffic
from truelag.readers.capture.traffic import Traffic
from truelag.wire import ptp

__all__ = ["read", "recognises"]


def read(data: bytes, path: str) -> ClockLog:
    log, traffic, capture = ClockLog("capture"), Traffic(), CaptureFile(data, path)
    precise, exchanges = PtpTraffic(log, traffic), Exchanges(log, traffic)
    first_version = 0
    for time_ns, packet in capture:
        if packet.ethertype != ptp.ETHERTYPE and packet.ports[1] not in ptp.PORTS:
            exchanges.take(time_ns, packet)
        elif message := ptp.decode(packet.payload):
            precise.take(time_ns, message)
        else:
            log.skipped += 1
            first_version += ptp.version(packet.payload) == 1
    precise.finish()
    if not traffic:
        if first_version:
            raise TruelagError(f"{path}: PTP version 1 (of 2002), which truelag does not read. It reads version 2.")
        raise TruelagError(
            f"{path}: no whole PTP or NTP message among its {capture.frames:,} frames. Capture with "
            "`tcpdump -s 0 -w FILE udp port 123 or udp portrange 319-320 or ether proto 0x88f7`."
        )
    log.skipped += capture.damaged
    log.details |= {"frames": capture.frames, "duration_s": capture.duration_s, "messages": traffic.summary()}
    return log
