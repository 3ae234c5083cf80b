import pytest

from elbowroom.app.chat.ranges import Division
from elbowroom.app.chat.store import Attachment


def test_pages_keep_their_numbers_where_one_has_no_text():
    division = Division.of(Attachment("a", "One\n\nThree\n\nFour", 4, 1, None, "slide", (0, 5, 5, 12)), 12)
    assert [division.last_that_fits(first) for first in (1, 2, 4)] == [3, 4, 4]
    assert division.take(2, 3) == Attachment("a (slides 2 to 3 of 4)", "Three", unit="slide")


@pytest.mark.parametrize("text", ["| a row |\n" * 900, "word " * 2000, "字" * 5000], ids=["rows", "words", "unbroken"])
@pytest.mark.parametrize("room", [500, 5000])
def test_a_sheet_that_is_too_long_is_divided_into_parts_that_fit_and_lose_nothing(text, room):
    division = Division.of(Attachment("a", text, 1, unit="sheet", starts=(0,)), room)
    numbers = range(1, division.count + 1)
    assert division.unit == "part"
    assert "".join(division.take(at, at).text for at in numbers).replace("\n", "") == text.replace("\n", "")
    assert all(len(division.take(at, division.last_that_fits(at)).text.encode()) <= room for at in numbers)
