"""A conversation as text: JSONL for programs, Markdown for people."""

import asyncio
import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt

from _kit_core.errors import InvalidInputError
from agents_kit._reports import wording
from agents_kit._reports.traces import Call, Trace, traces_of
from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import CompactionResult, ConversationInfo
from agents_kit.journal._history import messages_of
from providers_kit import AssistantMessage, File, HostedCall, Image, Message
from providers_kit._messages import texts_and_hosted

# JSON allows these unescaped, but `str.splitlines` and many editors break lines at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


async def export(runs: Runs, journal: Journal, format: str) -> str:
    if format not in ("jsonl", "markdown"):
        raise InvalidInputError(f"There is no export format {format!r:.80}.", 'Use "jsonl" or "markdown".')
    path = await journal.path()
    if format == "jsonl":
        messages = await journal.with_files(await asyncio.to_thread(messages_of, path))
        return await asyncio.to_thread(_as_jsonl, messages)
    return await asyncio.to_thread(_as_markdown, journal.info, await traces_of(runs, journal.info, path))


def _as_jsonl(messages: Iterable[Message]) -> str:
    return "".join(f"{message.model_dump_json().translate(_LINE_BREAKS)}\n" for message in messages)


def _as_markdown(info: ConversationInfo, traces: Iterable[Trace]) -> str:
    parser = MarkdownIt()
    blocks = [f"# {_plain(info.title or info.name)}"]
    for trace in traces:
        blocks += _run(trace, parser)
    return "\n\n".join(blocks) + "\n"


def _run(trace: Trace, parser: MarkdownIt) -> Iterator[str]:
    for position, _, item in trace.steps:
        if isinstance(item, CompactionResult):
            yield from ("## Summary of the earlier messages", _quoted(item.summary, parser))
        elif item.role != "tool":
            yield f"## {item.role.title()}"
            if item.role == "assistant":
                yield from _reply(item, parser)
            elif item.text:
                yield _quoted(item.text, parser)
            yield from (f"*Image ({_plain(p.media_type)})*" for p in item.content if isinstance(p, Image))
            yield from (f"*Attachment: {_plain(p.name)}*" for p in item.content if isinstance(p, File))
            for call in item.tool_calls if item.role == "assistant" else ():
                yield from _call(trace.calls[position, call.id])
    run = trace.run
    if decisions := [entry for entry in trace.decisions if entry.call_id is None]:
        yield _list(f"{entry.subject}: {wording.describe_decision(entry)}" for entry in decisions)
    if run.citations:
        yield from ("Sources:", _list(dict.fromkeys(map(wording.describe_source, run.citations))))
    model = run.reply.model if run.reply else None
    facts = (run.status.replace("_", " "), model, wording.describe_usage(run.usage))
    yield f"*{_plain(' · '.join(filter(None, facts)))}*"
    if run.error:
        yield _plain(run.error.message)


def _reply(reply: AssistantMessage, parser: MarkdownIt) -> Iterator[str]:
    for item in texts_and_hosted(reply):
        if isinstance(item, str):
            yield _quoted(item, parser)
        elif isinstance(item, HostedCall):
            yield _fenced(wording.describe_call(item.name, {**item.arguments}))
        elif item.error:
            yield f"*{_plain(wording.describe_hosted_error(item))}*"


def _call(call: Call) -> Iterator[str]:
    yield f"### Tool call: {call.status.replace('_', ' ')}"
    yield _fenced(wording.describe_call(call.state.call.name, call.state.call.arguments))
    if rulings := wording.describe_rulings(call.decisions):
        yield _list(rulings)
    if call.state.result:
        yield _fenced(call.state.result.text)


def _quoted(text: str, parser: MarkdownIt) -> str:
    """A quote keeps a message's own headings and open fences inside it. HTML and images stay text."""
    tokens = [inner for token in parser.parse(text) for inner in (token, *(token.children or ()))]
    if any(token.type in ("html_block", "html_inline", "image") for token in tokens):
        return _fenced(text)
    return "\n".join(f"> {line}" if line else ">" for line in re.split(r"\r\n?|\n", text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_plain(item)}" for item in items)


def _plain(text: str) -> str:
    return re.sub(r"[\\`*\[\]<&]|^[#>+-]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
