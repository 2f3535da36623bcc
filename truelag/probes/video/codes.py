"""Draw time codes as QR codes, find them in an image, and say why none was found."""

from __future__ import annotations

import contextlib
import platform
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from truelag.core.errors import optional_import
from truelag.probes.video.spec import INSTALL
from truelag.wire.timecode import HOST_IDS, Code, format_code, parse_code

with optional_import("zxing-cpp", "Video", INSTALL):
    import numpy as np
    import zxingcpp

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Image = NDArray[np.uint8]
    """A grey image, of shape (rows, columns)."""

MODULES = 21
"""The number of squares along each side of a code."""

_QR: Any = zxingcpp.BarcodeFormat.QRCode
_MIN_WIDTH = 320  # pixels: three for each square, if the row of codes fills the image
_DARK, _BRIGHT = 50, 200


def host_id() -> int:
    """Return a number that two programs share if they read the same clock, as all containers on a Linux kernel do."""
    name = platform.node()
    with contextlib.suppress(OSError):
        name = Path("/proc/sys/kernel/random/boot_id").read_text()
    return zlib.crc32(name.encode()) % HOST_IDS


def draw_code(code: Code) -> Image:
    """Return a code's image, with one pixel for each square and no margin."""
    barcode = zxingcpp.create_barcode(format_code(code), _QR, ec_level="M")
    return np.array(zxingcpp.write_barcode_to_image(barcode, add_quiet_zones=False))


def read_codes(image: Image) -> list[Code]:
    """Return the time codes that can be read in an image, the oldest first."""
    has_switch = "try_invert" in (zxingcpp.read_barcodes.__doc__ or "")  # not in 2.2, the last for Python 3.8
    faster: dict[str, Any] = {"try_invert": False} if has_switch else {}
    found = zxingcpp.read_barcodes(image, formats=_QR, **faster)
    return sorted({code for barcode in found if (code := parse_code(barcode.text))})


def what_to_adjust(image: Image) -> str:
    """Return advice for an image in which no time code can be read."""
    darkest, brightest = np.quantile(image, [0.01, 0.99])
    if image.shape[1] < _MIN_WIDTH:
        return f"The image is only {image.shape[1]} pixels wide. Ask the camera for {_MIN_WIDTH} or more."
    if brightest < _DARK:
        return "The image is dark. Take off the lens cap, and point the camera at the screen."
    if darkest > _BRIGHT:
        return "The image is overexposed. Shorten the camera's exposure, or dim the screen."
    if any(barcode.error for barcode in zxingcpp.read_barcodes(image, formats=_QR, return_errors=True)):
        return (
            "A QR code is in view, but is too blurred. Focus the camera or move it closer, and dim the screen if it "
            "glares. Then shorten the exposure, or run `truelag timecode --step 50ms`."
        )
    return (
        "Run `truelag timecode`, and point the camera at that screen, so that its four codes are in focus and span "
        "over half of the image. If they look mixed or washed out, shorten the exposure, or add `--step 50ms`."
    )
