"""What the tests of spans share."""

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def outline(spans, parent=None, depth=0):
    return [
        line
        for span in spans
        if (span.parent and span.parent.span_id) == parent
        for line in ["  " * depth + span.name, *outline(spans, span.context.span_id, depth + 1)]
    ]
