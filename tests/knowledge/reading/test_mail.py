import struct
from email.message import EmailMessage

import compressed_rtf
import pytest

from agents_kit.knowledge.reading import read_document
from tests.knowledge.reading.containers import (
    compound,
    outlook_properties,
    packed,
    paragraph,
    picture,
    warning_of,
    word,
)
from tests.knowledge.reading.samples import places_of, text_of

HEADERS = "Subject: Grüße\nFrom: Zoë <zoe@example.com>"


def email(body="Die Miete ist fällig.", **options):
    message = EmailMessage()
    message["Subject"], message["From"] = "Grüße", "Zoë <zoe@example.com>"
    message.set_content(body, **options)
    return message


def attach(message, name, data):
    message.add_attachment(data, "application", "octet-stream", filename=name)


@pytest.mark.parametrize("name", ["a.eml", "1700000000.M1P2.host"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
def test_an_email_is_decoded(cte, charset, name):
    data = bytes(email(cte=cte, charset=charset))
    assert text_of(data, name) == f"{HEADERS}\n\nDie Miete ist fällig."
    assert read_document(data, name=name).title == "Grüße"


@pytest.mark.parametrize(
    ("html", "expected"),
    [("<p>We sold 10<sup>6</sup> of the units</p>", "10^6"), ("<p>Open this</p>", "106")],
)
def test_the_richest_form_of_the_body_is_read_unless_it_is_a_stub(html, expected):
    message = email("We sold 106 of the units [logo]")
    message.add_alternative(html, subtype="html")
    text = text_of(bytes(message), "a.eml")
    assert text.count("We sold") == text.count(f"We sold {expected} of") == 1


def test_attachments_are_read_or_named_and_icons_are_passed_over():
    message = email()
    attach(message, "lease.docx", word(paragraph("No pets")))
    attach(message, "logo.png", picture(16))
    attach(message, "all.zip", packed({"a.txt": "a"}))
    message.add_attachment(email("Earlier words"), filename="old.eml")
    places = places_of(bytes(message), "a.eml")
    assert places["attachment lease.docx"] == "No pets"
    assert places["attachment old.eml"].endswith("Earlier words")
    assert warning_of(bytes(message)) == (
        "The attachment 'all.zip' was not read. The file is a binary archive, not a document."
    )


def test_an_email_that_is_cut_short_gets_a_warning():
    message = email()
    attach(message, "notes.txt", b"many words " * 50)
    assert "cut short" in warning_of(bytes(message)[:-200])


def test_a_mailbox_has_a_place_for_each_message():
    box = b"".join(b"From zoe Mon Mar  4 09:30:00 2024\n%s\n" % bytes(email(body)) for body in ("One", "Two"))
    assert places_of(box, "a.mbox") == {"message 1": f"{HEADERS}\n\nOne", "message 2": f"{HEADERS}\n\nTwo"}


def test_a_text_that_starts_like_headers_is_text():
    text = "Subject: Plans\nFrom: Ann\n\nx=41"
    assert text_of(text, "note.txt") == text


@pytest.mark.parametrize(
    "body",
    [
        {0x1000: "Area: 40 m^2"},
        {0x1000: "Area: 40 m2", 0x1013: b"<p>Area: 40 m<sup>2</sup></p>"},
        {0x1000: "Area: 40 m2", 0x1009: compressed_rtf.compress(rb"{\rtf1 Area: 40 m{\super 2}}")},
        {0x1000: "Area: 40 m^2", 0x1009: b"damaged"},
    ],
)
def test_an_outlook_message(body):
    recipient = outlook_properties({0x3001: "Ann", 0x39FE: "ann@example.com"})
    recipient["__properties_version1.0"] = bytes(8) + struct.pack("<HH4xQ", 3, 0x0C15, 1)
    message = {
        **outlook_properties({0x0037: "Grüße", 0x0C1A: "Zoë", 0x0C1F: "zoe@example.com", **body}),
        "__recip_version1.0_#00000000": recipient,
        "__attach_version1.0_#00000000": outlook_properties({0x3707: "a.csv", 0x3701: b"rent,900"}),
    }
    assert places_of(compound(message), "a.msg") == {
        "": f"{HEADERS}\nTo: Ann <ann@example.com>\n\nArea: 40 m^2",
        "attachment a.csv, row 1": "rent | 900",
    }
