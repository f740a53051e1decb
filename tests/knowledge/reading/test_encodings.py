import pytest

from agents_kit import InvalidInputError
from agents_kit.knowledge.reading import Document, read_document
from tests.knowledge.reading.samples import text_of

RUSSIAN = "Возврат товара возможен в течение тридцати дней со дня покупки при наличии чека."


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Le remboursement est effectué dès réception du colis, à nos frais."),
        ("cp1252", "The customer’s refund was “only” £5, and it came late."),
        ("iso8859_2", "Zwrot pieniędzy następuje w ciągu trzydziestu dni, jeśli towar jest cały."),
        ("cp1250", "Zwrot pieniędzy następuje w ciągu trzydziestu dni od złożenia zamówienia."),
        ("cp1251", RUSSIAN),
        ("koi8_r", RUSSIAN),
        ("mac_cyrillic", RUSSIAN),
        ("cp932", "担当の髙橋さんが、返品の手続きについて説明します。"),
        ("iso2022_jp", "返品の手続きについて説明します。"),
        ("big5", "顧客可以在購買後三十天內申請退款，並須出示發票。"),
        ("gb2312", "顾客可以在购买后三十天内申请退款，并须出示发票。"),
        ("cp949", "구매 후 삼십 일 이내에 환불을 신청할 수 있습니다."),
    ],
)
def test_legacy_code_pages_are_detected(encoding, text):
    assert text_of(text.encode(encoding), "note.txt") == text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"]
)
def test_line_ends_and_encoding_do_not_change_the_document(encoding, line_end):
    text = "# Café\n\nLe goût du café\nest très amer.\n\n## Thé\n\nPlus léger.\n"
    other = text.replace("\n", line_end).encode(encoding)
    assert read_document(other, name="a.md") == read_document(text.encode(), name="a.md")


def test_a_gb2312_csv_is_read():
    assert text_of("姓名,城市\n张三,北京\n".encode("gb2312"), "a.csv") == "姓名 | 城市\n张三 | 北京"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", RUSSIAN), ("cp1252", "Meet at the café.")])
def test_the_encoding_is_found_after_a_long_ascii_start(encoding, end):
    assert text_of(b"plain line\n" * 30_000 + end.encode(encoding), "a.txt").endswith(end)


def test_a_code_page_that_shows_too_little_to_be_found_comes_with_a_warning():
    data = b"plain line\n" * 100 + RUSSIAN.encode("cp1251")
    assert "give the encoding" in read_document(data, name="a.txt").warning


@pytest.mark.parametrize("text", ["Müller Köln\nAndré Genève\nÅsa Malmö", "Größe 5 €", "It’s “only” £5"])
def test_a_guess_from_a_few_accents_is_right_or_comes_with_a_warning(text):
    guessed = read_document(text.encode("cp1252"), name="a.txt")  # The guess depends on chardet's version.
    assert guessed.blocks[0].text == text or "give the encoding" in guessed.warning
    told = read_document(text.encode("cp1252"), name="a.txt", encoding="cp1252")
    assert (told.blocks[0].text, told.warning) == (text, None)


@pytest.mark.parametrize("text", ["BMW sales rose.", "ID3 tags in Köln"])
def test_text_that_looks_like_a_binary_file_is_read(text):
    assert text_of(text.encode(), "a.txt") == text


def test_a_log_full_of_terminal_colours_is_read():
    assert text_of(b"\x1b[32mok\x1b[0m " * 9 + b"end", "a.txt") == "ok " * 9 + "end"


def test_an_explicit_encoding_wins():
    assert text_of("é".encode(), "a.txt", encoding="cp1252") == "Ã©"


@pytest.mark.parametrize(("encoding", "cause"), [("klingon", "Unknown encoding"), ("ascii", "not text in")])
def test_a_wrong_explicit_encoding_is_refused(encoding, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_document("é".encode(), name="a.txt", encoding=encoding)


def test_a_declared_encoding_is_used():
    assert text_of('<meta charset="koi8-r"><p>да'.encode("koi8_r"), "a.html") == "да"


def test_a_page_labelled_latin_1_may_hold_the_quotes_of_windows():
    assert text_of('<meta charset="iso-8859-1"><p>“café”'.encode("cp1252"), "a.html") == "“café”"


def test_utf8_that_was_cut_short_is_still_utf8():
    assert text_of((RUSSIAN + "я").encode()[:-1], "a.txt") == RUSSIAN + "\ufffd"


def test_composed_and_decomposed_accents_give_the_same_text():
    assert text_of("cafe\u0301", "a.txt") == "café"


def test_symbols_from_an_icon_font_are_text():
    assert text_of("\uf0b7 one\n\uf0b7 two\n\uf0b7 three", "a.txt").endswith("three")


def test_a_lone_surrogate_can_be_stored():
    document = read_document(rb'{"half \udc00": "a \ud83d b"}', name="a.json")
    assert Document.model_validate_json(document.model_dump_json()).blocks[0].text == "half �: a � b"


def test_a_stray_nul_does_not_turn_utf_8_into_utf_16():
    text = "item,city,euros\nDesk,Zü\0rich,120\nLamp,Köln,35\n"
    plain = text.replace("\0", "").encode()
    assert read_document(text.encode(), name="a.csv") == read_document(plain, name="a.csv")
