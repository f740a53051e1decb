import random
import re

import pytest

from agents_kit import InvalidConfigError
from agents_kit.knowledge._chunking import chunk_document
from agents_kit.knowledge.reading import Block, Document
from tests.knowledge.reading.samples import chunks_of, count_tokens


def prose(sentences, topic="refunds"):
    return " ".join(f"Sentence {n} says something about {topic}." for n in range(sentences))


def random_markdown(chance):
    words = (f"w{n}{chance.choice(['', '', '.', ',', '語。', '語' * 9])}" for n in range(10**6))

    def run(most):
        return " ".join(next(words) for _ in range(chance.randint(1, most)))

    makers = [
        lambda: f"{'#' * chance.randint(1, 4)} {run(30)}",
        lambda: run(300),
        lambda: "\n".join(f"- {run(20)}" for _ in range(9)),
        lambda: f"```\n    {run(40)}\n\n{run(40)}\n```",
        lambda: f"|{run(20)}|{run(2)}|\n|-|-|\n" + "\n".join(f"|{run(30)}|{run(3)}|" for _ in range(9)),
    ]
    return "\n\n".join(chance.choice(makers)() for _ in range(12))


@pytest.mark.parametrize("seed", range(40))
def test_chunks_fit_lose_nothing_and_know_their_lines(seed):
    chance = random.Random(seed)
    text, limit = random_markdown(chance), chance.choice([32, 64, 256])
    chunks = chunks_of(text, "a.md", max_tokens=limit)
    assert all(count_tokens(f"{c.heading}\n\n{c.text}".lstrip()) <= limit for c in chunks)
    assert {word for c in chunks for word in re.findall(r"w\d+", c.text)} == set(re.findall(r"w\d+", text))
    for chunk in chunks:
        last_line = int(re.search(r"\d+$", chunk.location)[0])
        assert chunk.text.split()[-1] in text.split("\n")[last_line - 1]


def test_paragraphs_that_fit_stay_whole():
    paragraphs = [prose(3 + n % 7, f"topic {n}") for n in range(30)]
    chunks = chunks_of("\n\n".join(paragraphs), "a.txt")
    assert [paragraph for chunk in chunks for paragraph in chunk.text.split("\n\n")] == paragraphs


@pytest.mark.parametrize(
    ("sentence", "first", "last"),
    [("Ask Dr. Li, e.g. about item {} today. ", "Ask", "today."), ("第{}条规定，顾客可以退款。", "第", "。")],
)
def test_long_paragraphs_are_cut_between_sentences_with_one_repeated(sentence, first, last):
    chunks = chunks_of("".join(map(sentence.format, range(100))), "a.txt", max_tokens=128)
    assert all(chunk.text.startswith(first) and chunk.text.endswith(last) for chunk in chunks)
    pairs = ((sentence.format(n) + sentence.format(n + 1)).strip() for n in range(99))
    assert all(any(pair in chunk.text for chunk in chunks) for pair in pairs)


def test_no_length_leaves_a_fragment():
    for sentences in range(20, 80):
        assert min(len(c.text) for c in chunks_of(f"# A\n\n## B\n\n{prose(sentences)}", "a.md")) > 200


def test_an_edit_leaves_other_sections_alone():
    def later_chunks(sentences):
        chunks = chunks_of(f"# One\n\n{prose(sentences)}\n\n# Two\n\n{prose(90)}", "a.md")
        return [chunk.text for chunk in chunks if chunk.heading == "Two"]

    assert later_chunks(10) == later_chunks(47) != []


@pytest.mark.parametrize("unit", ["x", "word ", "語", ". ", "\n-", "a" + " " * 5000])
def test_the_work_is_linear_whatever_the_text(unit):
    text, counted = unit * (200_000 // len(unit)), []

    def counter(passage):
        counted.append(len(passage))
        return count_tokens(passage)

    chunks = chunk_document(Document(blocks=[Block(text=text)]), max_tokens=256, count_tokens=counter)
    assert len(counted) <= 3 * len(chunks)
    assert sum(counted) <= 8 * len(text)


def test_a_limit_that_holds_nothing_is_refused():
    with pytest.raises(InvalidConfigError, match="holds no text"):
        chunks_of("some text", "a.txt", max_tokens=1)
