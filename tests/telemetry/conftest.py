import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.telemetry.traces import CAPTURE

# One for the process, as in an application: a tracer stays with the provider that made it.
exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(SimpleSpanProcessor(exporter))


@pytest.fixture
def spans(monkeypatch):
    """Gives the finished spans. A global provider cannot be unset, and would trace every later test."""
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    exporter.clear()
    monkeypatch.delenv(CAPTURE, raising=False)
    return lambda: sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
