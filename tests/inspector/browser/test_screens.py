"""Each screen, over the demo's store on SQLite and on PostgreSQL."""

import re

import pytest
from playwright.sync_api import expect

from agents_kit.sync import open_agent
from providers_kit.testing import ScriptedModel

pytestmark = pytest.mark.live


def open_row(page, address, section, name):
    page.goto(f"{address}#/{section}?q={name}")
    page.locator(".row-link", has_text=name).first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def confirm(page, button, confirmation):
    page.get_by_role("button", name=button, exact=True).last.click()
    page.get_by_role("dialog").get_by_role("button", name=confirmation).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_lists_are_searched_and_filtered_and_follow_another_process(page, demo, demo_store):
    page.goto(demo)
    names = page.locator(".row-link .first")
    expect(names).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_label("Pages")).to_contain_text("51–")
    page.get_by_label("Status").get_by_role("link", name="Failed").click()
    expect(names).to_have_text(["overloaded"])
    page.get_by_label("User").fill("ann")
    page.get_by_role("link", name="Clear the search").click()
    expect(page.get_by_label("User")).to_have_value("")
    page.get_by_label("Search names").fill("teapot limescale")
    page.get_by_label("Time").select_option("1")
    expect(page).to_have_url(re.compile("q=teapot"))
    page.reload()
    expect(page.get_by_role("heading", name="Nothing matches")).to_be_visible()
    with open_agent(demo_store, provider=ScriptedModel("Use vinegar."), embedder=None) as agent:
        agent.workspace("lab").conversation("news").prompt(
            "My teapot has limescale.", knowledge_policy="disabled"
        )
    expect(names).to_have_text(["news"])
    page.get_by_role("link", name="Workspaces").click()
    page.get_by_role("link", name="lab").click()
    expect(names).to_have_text(["news"])
    expect(page.get_by_label("Workspace").locator(":checked")).to_have_text("lab")


def test_a_run_is_a_timeline_whose_steps_show_their_requests(page, demo):
    open_row(page, demo, "conversations", "damaged-teapot")
    expect(page.get_by_role("button", name="Fork here")).to_have_count(0)
    page.get_by_role("link", name="Timeline").last.click()
    steps, pane = page.get_by_label("Steps"), page.get_by_label("Step", exact=True)
    kinds = [
        "Prompt",
        "Model retry",
        "investigate",
        "track_parcel",
        "Allowed",
        "Outcome unknown",
        "Recovered",
    ]
    expect(steps.get_by_role("link")).to_contain_text(kinds)
    expect(pane.get_by_role("heading", level=2)).to_have_text("book_courier")
    steps.get_by_role("link", name="investigate(task=").click()
    pane.get_by_role("link", name="Request").click()
    expect(pane).to_contain_text("You are talking to ann.")
    pane.get_by_role("link", name="What changed").click()
    page.reload()
    expect(pane.locator(".added")).to_contain_text(["find_order", "Ceramic teapot"])
    open_row(page, demo, "conversations", "lost-parcel")
    page.get_by_role("link", name="investigate").click()
    pane.get_by_role("link", name="Open the delegate's run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Trace the parcel")
    steps.get_by_role("link", name="Failed").click()
    expect(pane).to_contain_text("in track_parcel")


def test_decisions_are_allowed_answered_and_denied(page, demo, demo_store):
    page.goto(f"{demo}#/decisions")
    card = page.get_by_role("article").filter
    expect(card(has_text="wants-refund")).to_contain_text('"cents": 4200')
    card(has_text="wants-refund").get_by_role("button", name="Allow").click()
    card(has_text="moving-house").get_by_label("Answer").fill("1 Mill Lane")
    page.keyboard.press("Enter")
    card(has_text="payout-stoke").get_by_role("button", name="Deny").click()
    page.get_by_label("Reason").fill("Too much.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Nothing waits for a decision")).to_be_visible()
    with open_agent(demo_store, embedder=None) as agent:
        chats = [agent.workspace("shop").conversation(name) for name in ("wants-refund", "moving-house")]
        assert [chat.audit()[-1].decision for chat in chats] == ["allow", "submit"]


def test_jobs_show_their_steps_and_are_signalled_retried_and_cancelled(page, demo):
    status, steps = page.locator(".page-head .badge"), page.get_by_label("Steps", exact=True)
    open_row(page, demo, "jobs", "triage-monday")
    expect(steps.get_by_role("link")).to_have_count(19)
    steps.get_by_role("link", name="prompt").first.click()
    page.get_by_role("link", name="Open its run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ticket 101")
    open_row(page, demo, "jobs", "newsletter-12")
    confirm(page, "Send a signal", "Send")
    expect(page.get_by_label("Job", exact=True)).to_contain_text("Signal queued: sign_off")
    open_row(page, demo, "jobs", "renew-dara")
    expect(steps).to_contain_text("Outcome unknown")
    confirm(page, "Retry", "Retry the job")
    expect(status).to_have_text("Waiting")
    open_row(page, demo, "jobs", "follow-up-ann")
    confirm(page, "Cancel", "Cancel the job")
    expect(status).to_have_text("Cancelled")


def test_knowledge_spend_and_evaluations(page, demo):
    page.goto(f"{demo}#/knowledge")
    page.get_by_role("link", name="1 with a warning").click()
    expect(page.locator(".row-link")).to_have_count(1)
    page.get_by_role("link", name="new-prices.eml").click()
    expect(page.get_by_role("article")).to_contain_text("Subject: New prices")
    page.go_back()
    page.get_by_label("Search the passages").fill("limescale")
    expect(page.get_by_label("Hit 1")).to_contain_text(re.compile("warranty.md.*BM25", re.DOTALL))
    page.get_by_role("link", name="Spend").click()
    expect(page.get_by_label("Spend over time").locator("canvas")).to_be_visible()
    expect(page.get_by_label("Spend over time")).to_contain_text(re.compile(r"shop\$\d"))
    page.get_by_role("link", name="Tokens").click()
    expect(page.get_by_label("Spend over time")).to_contain_text(re.compile(r"shop[\d.]+K"))
    open_row(page, demo, "evaluations", "tone-of-voice")
    expect(page.get_by_role("row", name="contains").first.locator("b")).to_have_text(["1.00", "0.50", "1.00"])
    page.get_by_role("link", name="2 scored differently").click()
    expect(page.get_by_role("link", name="Run", exact=True)).to_have_count(6)


def test_the_programs_agent_chats_and_forks(page, installed, demo_store):
    with installed.inspecting("demo.agent:make_agent", DEMO_STORE=demo_store, DEMO_PACE="1") as address:
        page.goto(address)
        page.get_by_role("link", name="New chat").click()
        page.get_by_label("Workspace name").fill("playground")
        page.get_by_label("Message").fill("Is shipping free?")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Run")).to_contain_text("Completed")
        page.get_by_label("Message").fill("Where is order 1044?")
        page.keyboard.press("Enter")
        expect(page.locator(".said.assistant")).to_contain_text(["over $50", "Bristol"])
        page.get_by_role("button", name="Fork here").last.click()
        page.get_by_label("Prompt").fill("Where is order 1009?")
        expect(page.get_by_label("Instructions")).to_have_value(re.compile("Be brief and kind"))
        page.get_by_role("button", name="Fork and run").click()
        expect(page.locator(".said.assistant")).to_contain_text(["over $50", "Leeds"])
        page.get_by_role("link", name="Forked from").click()
        expect(page.locator(".said.assistant")).to_contain_text(["over $50", "Bristol"])
        page.get_by_label("Message").fill("Refund order 1009.")
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Allow")).to_be_visible()
        page.reload()  # The run is now first shown while it waits.
        page.get_by_role("button", name="Allow").click()
        expect(page.get_by_label("Run", exact=True).last).to_contain_text("Completed")
