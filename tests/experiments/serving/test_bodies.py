import hypothesis
import pytest
import werkzeug
from hypothesis import strategies
from werkzeug import exceptions

from naive_student.experiments.serving import limits

FORM = "multipart/form-data; boundary=boundary"


def upload(body, content_type=FORM):
    request = werkzeug.Request.from_values(method="POST", data=body, content_type=content_type)
    return limits.uploaded_file(request)


def form(*parts):
    """Returns a multipart body, from each part's Content-Disposition parameters and content."""
    template = b"--boundary\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    return b"".join(template % part for part in parts) + b"--boundary--\r\n"


# `curl --data-binary` calls any file a URL-encoded form.
@pytest.mark.parametrize("content_type", [None, "image/png", "application/x-www-form-urlencoded"])
def test_any_body_but_a_multipart_form_is_the_file(content_type):
    assert upload(b"a=1&\xff", content_type) == b"a=1&\xff"


def test_the_first_file_of_a_form_is_taken():
    body = form(
        (b'name="note"', b"long text " * 100_000),
        (b'name="left_empty"; filename=""', b""),
        (b'name="z"; filename="first.png"', b"first"),
        (b'name="a"; filename="second.png"', b"second"),
    )
    assert upload(body) == b"first"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_file_name_may_have_any_encoding(encoding):
    content = bytes(range(256))
    assert upload(form(('name="f"; filename="straße.png"'.encode(encoding), content))) == content


@hypothesis.given(strategies.lists(strategies.sampled_from([b"\r", b"\n", b"--", b"\xff"])))
def test_a_files_bytes_are_unchanged(pieces):
    content = b"BM" + b"".join(pieces)
    assert upload(form((b'name="f"; filename="a"', content))) == content


@pytest.mark.parametrize(
    "body, content_type",
    [(form((b'name="note"', b"text")), FORM), (b"junk", FORM), (b"junk", "multipart/form-data")],
)
def test_a_form_without_a_file_is_refused(body, content_type):
    with pytest.raises(exceptions.BadRequest, match="The form holds no file"):
        upload(body, content_type)
