"""From the numbers that a user gives for a box, in shares or in pixels, to a checked `Box`."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from chrf_jax.data import images
from chrf_jax.data.dataset import ImageFile
from chrf_jax.data.options import NO_BOXES, Options
from chrf_jax.utils import boxes, threads
from chrf_jax.utils.boxes import Box
from chrf_jax.utils.errors import UserError

DECIMALS = 4  # of a share, so that a box which `chrf predict` wrote reads back as the same box
PERCENT = 100 * (1 + boxes.TOLERANCE)
FEW = 5  # so many boxes do not all lie in one corner by chance

Size = tuple[float, float]


class GivenBox(NamedTuple):
    """A box as a file has it."""

    box: Box  # in those units
    place: str = ""  # in the file
    units: Literal["shares", "pixels", "pixels or percent"] = "shares"
    stated_size: Size | None = None  # of the photo, which may have been resized since
    detection: dict[str, Any] | None = None  # as MegaDetector's file has it


def with_units(given: Sequence[GivenBox | None], may_be_percent: bool) -> list[GivenBox | None]:
    """Tells from all the boxes of a file whether they are in shares or in pixels."""
    sized = [each for each in given if each and each.box.width > 0 and each.box.height > 0]
    small = [each for each in sized if max(each.box) <= 1 + boxes.TOLERANCE]
    large = [each for each in sized if max(each.box) >= 2]
    if not large:
        return list(given)
    if small:
        odd, usual = sorted([small, large], key=len)
        raise UserError(
            f"{odd[0].place}: the units of the box are unclear, since it is "
            f"{boxes.as_text(odd[0].box)}, but another is {boxes.as_text(usual[0].box)}.\n"
            "Give all boxes in pixels, or all as shares from 0 to 1."
        )
    reach = max(max(left + width, top + height) for (left, top, width, height), *_ in sized)
    has_fractions = any(number % 1 for each in sized for number in each.box)
    if may_be_percent and reach <= PERCENT and (has_fractions or len(sized) >= FEW):
        return [each and each._replace(units="pixels or percent") for each in given]
    return [each and each._replace(units="pixels") for each in given]


def in_shares(
    photos: Sequence[ImageFile], given: Sequence[GivenBox | None], options: Options
) -> list[GivenBox | None]:
    """Checks each photo's box. An unreadable photo loses a box in pixels, and is named later."""
    pairs = list(zip(photos, given, strict=True))
    measured = {str(photo): photo for photo, each in pairs if each and each.units != "shares"}
    sizes = dict(zip(measured, threads.ahead(_size, measured.values(), threads.CORES), strict=True))
    with offering_no_boxes(options):
        return [each and _in_shares(each, sizes.get(str(photo))) for photo, each in pairs]


@contextlib.contextmanager
def offering_no_boxes(options: Options) -> Iterator[None]:
    """Adds a second cure to an error, since what looked like a box may be something else."""
    try:
        yield
    except UserError as error:
        cure = options.flag("boxes", NO_BOXES)
        raise UserError(f"{error} To use no boxes, give {cure}") from None


def _size(photo: ImageFile) -> Size | None:
    with contextlib.suppress(images.Unreadable):
        return images.upright_size(photo)
    return None


def _in_shares(given: GivenBox, size: Size | None) -> GivenBox | None:
    if given.units != "shares" and not size:
        return None
    if given.units == "shares":
        size = None
    elif size and given.units == "pixels or percent" and max(size) > 2 * PERCENT:
        raise UserError(
            f"{given.place}: the units of the box are unclear. No box reaches beyond 100, so they "
            "may be percent or pixels.\nGive them as shares from 0 to 1, or put % after each."
        )
    elif size and given.stated_size:
        _check_shape(given.place, given.stated_size, size)
        size = given.stated_size
    box = boxes.checked(given.box, given.place, size)
    rounded = Box(*(round(share, DECIMALS) for share in box))
    return given._replace(box=boxes.checked(rounded, given.place), units="shares")


def _check_shape(place: str, stated: Size, real: Size) -> None:
    """Refuses a box that was drawn before its photo was turned or cropped."""
    if not math.isclose(stated[0] / stated[1], real[0] / real[1], rel_tol=boxes.TOLERANCE):
        raise UserError(
            f"{place}: the box is for a photo of {stated[0]:g} × {stated[1]:g} pixels, but upright "
            f"it has {real[0]} × {real[1]}.\nGive boxes and sizes for the photo as it is shown."
        )
