import pytest

from agents_kit import InvalidInputError
from agents_kit.evals import Case, backtest, evaluate, exact
from providers_kit.testing import call

HOSTILE = "<script>x</script> [red]:smile: \x1b[2J"


def echo(request):
    return request.messages[-1].text


async def test_intervals_are_wilsons_for_shares_and_students_for_other_numbers(lab):
    scorers = {
        "most": lambda case, reply: int(case.prompt) < 16,
        "all": lambda case, reply: True,
        "number": lambda case, reply: int(case.prompt),
    }
    agent, cases = await lab.open(echo), [Case(prompt=str(number)) for number in range(20)]

    async def intervals(cases):
        scores = (await evaluate(agent, cases, scorers=scorers)).variants["default"].scores
        return [bound for score in scores.values() for bound in (score.low, score.high)]

    assert await intervals(cases) == pytest.approx([0.584, 0.919, 0.839, 1, 6.731, 12.269], abs=0.001)
    assert (await intervals(cases[2:5]))[4:] == pytest.approx([0.516, 5.484], abs=0.001)
    assert (await intervals(cases[5:6]))[4:] == [None, None]


async def test_a_gate_names_the_cases_that_fell_short(lab):
    cases = [Case(prompt="four", expected="4", name="sum"), Case(prompt="five", expected="five")]
    report = await evaluate(await lab.open(echo), cases, scorers=[exact], variants={"a": {}, "b": {}})
    report.require(0.5)
    with pytest.raises(AssertionError, match=r"b: exact is 0.500 \(0.095 to 0.905\), below 0.9") as failure:
        report.require({"exact": 0.9}, variant="b")
    assert ["sum", "four", "4", "four", "0"] in [line.split() for line in str(failure.value).splitlines()]
    assert "five" not in str(failure.value)
    for mistake in ({"minimum": {"exakt": 1}}, {"minimum": 1, "variant": "c"}):
        with pytest.raises(InvalidInputError, match="It has"):
            report.require(**mistake)
    table = report.to_arrow().select(["variant", "case", "score_exact", "error", "cost"])
    assert table.to_pylist()[-1] == {"variant": "b", "case": 1, "score_exact": 1, "error": None, "cost": None}


async def test_text_stays_text(lab):
    def broken(case, reply):
        raise ValueError(reply.output)

    agent = await lab.open(lambda request: call("x", a=HOSTILE) if request.model == "new" else HOSTILE)
    chat = await lab.chat()
    await chat.prompt(HOSTILE)
    reports = [
        await evaluate(
            agent, [Case(prompt=HOSTILE)], scorers={HOSTILE: broken}, variants={HOSTILE: {}}, name=HOSTILE
        ),
        await backtest(agent, await chat.list_runs(), model="new"),
    ]
    for report in reports:
        assert "&lt;script&gt;" in report._repr_html_()
        assert "<script>" not in report._repr_html_()
        assert "[red]:smile:" in str(report)
        assert "\x1b" not in str(report)
