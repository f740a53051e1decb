"""Which passages a prompt cites."""

import math

import pytest

from providers_kit import estimate_tokens
from providers_kit.testing import HashEmbedder
from tests.knowledge.helpers import citing, ids, numbered, sources

NOTES = {
    "letters": "Delivery of letters takes two days. Thanks to you, it is good work.",
    "parcels": "Delivery of parcels takes five days.",
    "packing": "Wrap parcels, all parcels.",
    "pay": "Wages arrive monthly.",
    "locked": "E-417 is a locked account.",
    "退款": "退款在三十天内完成，谢谢你的耐心。",
}
SMALL_TALK = [
    "Thanks, bye!",
    "How are you?",
    "Have a good day",
    "ok",
    "Works for me",
    "🙂",
    "谢谢，再见！",
    "Good, isn't it?",
]


class SubjectEmbedder(HashEmbedder):
    """Knows a few subjects by several words each, and keeps its cosines within `band` of 1."""

    SUBJECTS = (("wages", "salary"), ("physician", "doctor"), ("lovely sunny", "monthly sunshine"))

    def __init__(self, band):
        super().__init__()
        self.band = band

    async def embed(self, texts):
        vectors = []
        for text, words in zip(texts, await super().embed(texts), strict=True):
            own = [2.0 * any(word in text.lower() for word in subject) for subject in self.SUBJECTS] + words
            scale = math.sqrt(self.band) / math.hypot(*own)
            vectors.append([math.sqrt(1 - self.band), *(scale * number for number in own)])
        return vectors


@pytest.mark.parametrize("others", [0, 60])
@pytest.mark.parametrize("make", [HashEmbedder, lambda: SubjectEmbedder(0.2), lambda: None])
async def test_only_what_bears_on_a_prompt_is_cited(make, others):
    async with citing(make(), [*sources(**NOTES), *numbered(others)]) as cited:
        for line in [*SMALL_TALK, "What is the capital of Peru?"]:
            assert not await cited(line), line
        for line in SMALL_TALK:
            assert not await cited("When is the delivery of letters?", line), line
        assert await cited.workspace.search_knowledge("Thanks, bye!")
        assert ids(await cited("Hello! When do wages arrive?")) == ["pay"]
        assert ids(await cited("My screen went blank last night and showed E-417.")) == ["locked"]
        assert ids(await cited("退款要多久？")) == ["退款"]
        assert {"pay", "packing"} <= set(ids(await cited("When do wages arrive, and how do I wrap parcels?")))
        assert await cited("Summarize the documents.") or make() is None  # Words alone find nothing.


@pytest.mark.parametrize("make", [HashEmbedder, lambda: None])
async def test_a_follow_up_is_read_with_the_question_before_it(make):
    async with citing(make(), sources(**NOTES)) as cited:
        assert ids(await cited("parcels?"))[0] == "packing"
        question = "How many days does delivery of letters take?"
        assert ids(await cited(question, "and for parcels?"))[0] == "parcels"
        assert ids(await cited(question, "Thanks!", "What about parcels?"))[0] == "parcels"
        assert ids(await cited("When do wages arrive?", "And why is that?")) == ["pay"]
        assert ids(await cited(question, "When do wages arrive?")) == ["pay"]


@pytest.mark.parametrize("band", [1, 0.2, 0.01])
async def test_meaning_is_judged_on_the_embedders_own_scale(band):
    async with citing(embedder := SubjectEmbedder(band), sources(**NOTES)) as cited:
        assert ids(await cited("When is my salary due?")) == ["pay"]
        embedder.embedded.clear()
        assert not await cited("Such monthly sunshine")  # It shares a word, but lies near small talk.
        assert not await cited("Who wrote Hamlet?")
        assert len(embedder.embedded) == 2


async def test_a_repeated_prompt_keeps_its_citations_when_knowledge_has_changed():
    async with citing(HashEmbedder(), sources(**NOTES)) as cited:
        chat = await cited.workspace.conversation("chat")
        first = await chat.prompt("When do wages arrive?", idempotency_key="once")
        await cited.workspace.ingest_knowledge(sources(new="Wages arrive weekly."))
        again = await chat.prompt("When do wages arrive?", idempotency_key="once")
    assert ids(first.citations) == ["pay"] and again.citations == first.citations


@pytest.mark.parametrize(
    ("filler", "fact", "question"),
    [
        ("The shop sells many other things. ", "Refunds of kettles take 30 days. ", "Refunds of kettles?"),
        ("本店出售各种商品。", "水壶退款需要三十天。", "水壶退款？"),
    ],
)
async def test_a_best_passage_that_is_too_large_is_cut_to_fit(filler, fact, question):
    knowledge = sources(best=filler * 8 + fact + filler * 8, weak="Refunds, 退款")
    async with citing(None, knowledge) as cited:
        [hit] = await cited(question, knowledge_budget=90)
        passages = cited.model.requests[-1].messages[-1].content[0].text
        assert hit.source_id == "best" and hit.text.startswith(f"…{fact}") and hit.text.endswith("…")
        assert hit.text in passages and 80 < estimate_tokens(passages.strip()) <= 90
        assert not await cited(question, knowledge_budget=10)


@pytest.mark.parametrize(
    "prompt",
    [
        "Good morning! When do wages arrive? Have a great day!",
        "Hi, I hope you had a nice weekend. I was wondering when wages arrive. Thanks in advance!",
        "Sorry to bother you, but could you please tell me when wages arrive?",
    ],
)
async def test_the_greetings_around_a_question_are_not_searched_for(prompt):
    hours = "Good morning: have a great day and a nice weekend, we hope. Sorry to bother you."
    async with citing(HashEmbedder(), [*sources(**NOTES, hours=hours), *numbered(60)]) as cited:
        assert ids(await cited(prompt)) == ["pay"]


@pytest.mark.parametrize("follow_up", ["can I change that", "why?", "tell me more"])
async def test_a_follow_up_needs_no_question_mark_and_no_words_of_its_own(follow_up):
    async with citing(HashEmbedder(), sources(**NOTES)) as cited:
        assert ids(await cited("When do wages arrive?", follow_up)) == ["pay"]


async def test_a_sentence_that_does_not_fit_is_cut_where_it_answers():
    minutes = (
        "the members went on with this and with that and " * 14 + "hotels are reimbursed up to 140 euros"
    )
    async with citing(HashEmbedder(), sources(minutes=minutes)) as cited:
        [hit] = await cited("How much is reimbursed for hotels?", knowledge_budget=100)
    assert hit.text.startswith("…") and "hotels are reimbursed up to 140 euros" in hit.text


@pytest.mark.parametrize(("collection", "expected"), [("notes", ["diet"]), ("default", [])])
async def test_a_request_for_advice_gets_the_notes_of_memory(collection, expected):
    async with citing(HashEmbedder(), []) as cited:
        await cited.workspace.add_knowledge(sources(diet="Vegetarian."), collection)
        assert ids(await cited("Recommend something for dinner")) == expected
        assert not await cited("Thanks for the advice, bye!")
