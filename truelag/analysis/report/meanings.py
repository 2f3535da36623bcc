"""Explain in one sentence what each of a run's streams measures."""

from __future__ import annotations

from truelag.core.stream import Stream
from truelag.core.stream_info import BACK, EVENT_TO_EVENT, FORWARD, RTT

_LEG_MEANINGS = {  # by direction, and by whether it is timed from kernel to kernel
    (RTT, False): (
        "Program to program and back, less the time that the reflector held each packet: what a controller feels."
    ),
    (RTT, True): "The same packets from kernel to kernel and back: the network alone.",
    (FORWARD, False): "From the probing program to the far one. The ± is all that the two clocks leave uncertain.",
    (BACK, False): "From the far program back to the probing one.",
    (FORWARD, True): "The forward path, from kernel to kernel.",
    (BACK, True): "The return path, from kernel to kernel.",
}
_SEND_LATENESS = "How long after its planned time each probe left. This is the probe's own error, not the link's."
_COVERS_MEANINGS = {
    "stamp_to_receipt": "From each message's header.stamp until the recorder had it.",
    "stamp_to_publish": "From each message's header.stamp until it was published: the driver's or node's time.",
    "publish_to_receipt": "From publishing until the recorder had it: the middleware and the network.",
    "above_floor": "How much longer each message took than the fastest ones, by the sender's own counter or clock.",
    "exposure_to_arrival": "From the middle of the cameras' exposure until the frame reached this host's kernel.",
    "exposure_to_transmit": "From the middle of the cameras' exposure until Motive sent the frame.",
    "processing_to_arrival": "From when Motive had the cameras' data until the frame reached this host's kernel.",
    "processing_to_transmit": "From when Motive had the cameras' data until it sent the frame.",
    "exposure_to_decoded_frame": (
        "From the middle of the camera's exposure until this host had decoded the frame. The ± allows for the screen's "
        "refresh and the exposure."
    ),
    "server_report": "As the server reports it. The network is not in it, and exposure may not be.",
    "request_to_reply": "From sending a request until its whole reply was here.",
    "transfer": "The round trip less the server's queue and inference: ZeroMQ and the network, in both directions.",
    "queue": "How long each request waited in the server for those before it.",
    "inference": "How long the server's own function took.",
    "wake_to_wake": "From the wake-up that begins each cycle to the next one, as the kernel saw the thread.",
    "on_cpu": "How long the thread ran in each cycle. Cycles with no sleep between them count as one.",
    "preempted": "How long other threads kept this one from its core in each cycle, once that had begun.",
    EVENT_TO_EVENT: "From each event to the next.",
    "receipt_to_receipt": "From each message's receipt to the next one's.",
}
_CHAIN_MEANINGS = {
    "end_to_end": "From the first stage until the last one first had each message. Skipped ones are left out.",
    "age": "How old the message was that the last stage acted on, each time that it acted.",
    "stage": "From the stage before to this one, which makes the tail.",
    "wait": "How long ago the newest state had been captured, when each new command was.",
}
_LOOP_MEANINGS = {
    "period": "From each tick to the next.",
    "lateness": "How long after its planned time each cycle began.",
    "compute": "How long this span took, each time.",
}


def meaning_of(stream: Stream) -> str | None:
    """Return the sentence that explains a stream, or None if truelag does not know how it was measured."""
    info = stream.info
    if info.covers is not None:
        return _COVERS_MEANINGS.get(info.covers)
    if info.chain:
        return _CHAIN_MEANINGS.get(info.chain.role)
    if info.loop:
        return _LOOP_MEANINGS.get(stream.kind or "")
    if info.is_send_lateness:
        return _SEND_LATENESS
    return _LEG_MEANINGS[info.leg.direction, info.leg.is_wire] if info.leg and info.target is not None else None
