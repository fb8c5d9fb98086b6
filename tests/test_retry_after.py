"""`Retry-After`, as servers write it."""

import pytest

from onetree.retry_after import retry_after

pytestmark = [pytest.mark.fast, pytest.mark.library]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        (" 1.5", 1.5),
        ("99999999", 3600),
        ("Fri, 31 Dec 2100 23:59:59 GMT", 3600),
        ("Fri, 31 Dec 1999 23:59:59 GMT", 0),
        ("-1", None),
        ("nan", None),
        ("", None),
        (None, None),
    ],
)
def test_retry_after_is_a_bounded_number_or_date(header, seconds):
    assert retry_after(header) == seconds
