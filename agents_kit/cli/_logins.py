"""`agents-kit login` and `logout`: using a subscription in place of an API key."""

import os
import time
from typing import TYPE_CHECKING

import click

from _kit_core.errors import DeadlineError, KitError
from agents_kit.cli._console import has_desktop, read_typed
from agents_kit.cli._exits import FAILED, report
from agents_kit.cli._output import line, notice

if TYPE_CHECKING:
    from providers_kit.logins._callback import Callback

_VENDORS = ("chatgpt", "grok")
_START_FROM_ADDRESS = "Open the address above, and log in from there."


@click.command()
@click.argument("vendor", type=click.Choice(_VENDORS))
@click.option("--client-id", metavar="ID", help="Your OAuth client id, which grok needs. It is remembered.")
@click.option("--new-account", is_flag=True, help="Leave the remembered client id, to change the account.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="The callback's port on 127.0.0.1.")
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the browser.",
)
def login(
    vendor: str, client_id: str | None, new_account: bool, no_browser: bool, port: int | None, timeout: int
) -> None:
    """Log in with a ChatGPT or Grok subscription.

    The models chatgpt/NAME, or grok/NAME, then need no API key.
    """
    from providers_kit._vendors import key_variable_in
    from providers_kit.logins._callback import Callback
    from providers_kit.logins._flow import Attempt
    from providers_kit.logins._plans import PLANS

    attempt = Attempt(PLANS[vendor], client_id=client_id, new_account=new_account)
    with Callback(PLANS[vendor], port) as callback:
        address = attempt.address(callback.url, callback.state)
        notice("Open this address to log in:", style=None)
        click.echo(address, err=True)
        notice("If the browser is on another machine, its last page will not load. Paste that address here.")
        if not no_browser:
            _open_browser(address)
        answer = _wait_for_answer(callback, timeout)
    record = attempt.finish(callback.url, answer)
    line(f"Logged in to {vendor} as {record.account}. Its models are {vendor}/NAME.")
    if variable := key_variable_in(os.environ, vendor):
        notice(f"{variable} is set, and is used in place of the login until you unset it.", style="yellow")


@click.command()
@click.argument("vendor", type=click.Choice(_VENDORS), required=False)
def logout(vendor: str | None) -> None:
    """Delete and revoke a subscription's login, or all of them.

    The exit code is 1 if a login was deleted but could not be revoked.
    """
    from providers_kit.logins._flow import log_out
    from providers_kit.logins._plans import PLANS

    failed = False
    for name in [vendor] if vendor else _VENDORS:
        try:
            line(f"Logged out of {name}." if log_out(PLANS[name]) else f"Not logged in to {name}.")
        except KitError as error:
            report(error, "logout")
            failed = True
    if failed:
        raise click.exceptions.Exit(FAILED)


def _open_browser(address: str) -> None:
    """Without a display, the choice would fall on a text browser, which takes over the terminal."""
    import threading
    import webbrowser

    if has_desktop():
        # With some browsers the call lasts until the window closes.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def _wait_for_answer(callback: "Callback", seconds: int) -> dict[str, str]:
    """It comes from the browser, or as a line that the user pastes."""
    deadline, typed, has_warned = time.monotonic() + seconds, b"", False
    while callback.answer is None:
        if time.monotonic() > deadline:
            raise _timed_out(callback, seconds)
        *lines, typed = (typed + read_typed()).split(b"\n")
        for text in filter(bytes.strip, lines):
            _take_pasted(callback, text.decode(errors="replace"))
        if callback.has_stray_answer and not has_warned:
            notice(f"A browser came back from another login attempt. {_START_FROM_ADDRESS}", style="yellow")
            has_warned = True
    return callback.answer


def _take_pasted(callback: "Callback", text: str) -> None:
    if callback.answer_in(text):
        callback.take(text)
    elif callback.is_of_another_attempt(text):
        notice(f"That address is from another login attempt. {_START_FROM_ADDRESS}", style="yellow")
    elif callback.answer is None:
        notice(f"The browser's last address starts with {callback.url}. Paste all of it.", style="yellow")


def _timed_out(callback: "Callback", seconds: int) -> DeadlineError:
    remedy = (
        "A browser came back from another attempt. Close old login pages, and try again."
        if callback.has_stray_answer
        else "Try again. If the vendor did not know the app or the account, add --new-account."
    )
    return DeadlineError(f"The login was not finished within {seconds} s.", remedy)
