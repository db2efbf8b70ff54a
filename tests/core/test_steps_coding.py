import base64
import gzip

import pytest

from tests.support.steps import reasons, through

BODY = bytes(range(256))


def bodies(run):
    return [output.data for output in run.outputs]


def test_other_programs_can_read_what_is_encoded():
    [body] = bodies(through("- encode: gzip\n- encode: base64", BODY))
    assert gzip.decompress(base64.b64decode(body)) == BODY


def test_base64_is_read_in_either_alphabet_with_line_breaks_or_without_padding():
    forms = [base64.encodebytes(BODY), base64.urlsafe_b64encode(BODY).rstrip(b"=")]
    assert bodies(through("- decode: base64", *forms)) == [BODY, BODY]


def test_joined_gzip_files_are_read_whole():
    assert bodies(through("- decode: gzip", gzip.compress(b"a") + gzip.compress(b"b"))) == [b"ab"]


@pytest.mark.parametrize(
    ("coding", "body", "cause"),
    [
        ("base64", b"a!b", "not base64"),
        ("gzip", b"plain", "not gzip"),
        ("gzip", b"", "not gzip"),
        ("gzip", gzip.compress(BODY, mtime=0)[:-20], "cut short"),
    ],
    ids=["base64", "plain", "empty", "cut"],
)
def test_a_body_in_another_coding_is_a_dead_letter(coding, body, cause):
    assert cause in reasons(through(f"- decode: {coding}", body))[0]
