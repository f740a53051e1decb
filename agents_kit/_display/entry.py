"""What values and handles call to be shown. IPython is imported only where it is running."""

from typing import Any

from agents_kit._api.handle import Handle, Viewer, target_of
from agents_kit._api.job import Job
from agents_kit._display.handles import known_html, known_job_html
from agents_kit._display.notebook import Notebook
from agents_kit._display.sheet import sheet_html
from agents_kit._display.timeline import job_html
from agents_kit._display.values import list_html, report_html, response_html
from agents_kit._runs.runs import Runs
from agents_kit._values.evals import Sheet
from agents_kit._values.jobs import JobInfo
from agents_kit._values.knowledge import IngestReport
from agents_kit._values.runs import PromptResponse


def html_of(thing: Any) -> str | None:
    match thing:
        case Handle():
            return known_html(target_of(thing))
        case Job():
            return known_job_html(thing)
        case JobInfo():
            return job_html(thing)
        case PromptResponse():
            return response_html(thing)
        case IngestReport():
            return report_html(thing)
        case Sheet():
            return sheet_html(thing)
    return list_html([thing])


def show(handle: Handle | Job[Any]) -> None:
    from agents_kit._display.ipython import display_handle, display_job

    if isinstance(handle, Job):
        display_job(handle)
    else:
        display_handle(handle)


async def viewer_for(runs: Runs) -> Viewer | None:
    from agents_kit._display.ipython import prepare_shell

    return await Notebook.of(runs.store) if prepare_shell() else None
