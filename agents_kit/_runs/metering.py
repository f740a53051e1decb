"""Pricing model calls, counting them for their workspace, and refusing those that a budget does not allow."""

from contextlib import suppress
from decimal import Decimal
from itertools import count
from secrets import token_hex
from typing import NamedTuple

from _kit_core.errors import InvalidConfigError, KitError, LimitError, NotFoundError
from agents_kit._runs.setup import Setup
from agents_kit._store.agent_store import AgentStore
from agents_kit._store.children import task_of
from agents_kit._store.journal import Journal
from agents_kit._values.workspaces import Budget
from agents_kit.journal._records import Record
from agents_kit.journal._state import RunState
from providers_kit import AssistantMessage, ModelRequest, Usage, estimate_tokens
from providers_kit._money import plain
from providers_kit._tokens import unsent_tokens
from providers_kit.models._prices import PriceList
from storage_kit import Batch


class _Charge(NamedTuple):
    key: str
    value: bytes
    usage: Usage


class _Attempt(NamedTuple):
    """A batch that carried charges, and of which it is not known whether it landed."""

    position: int
    revision: int
    charges: list[_Charge]


class Limits:
    """The budgets over a prompt, which its delegates share. `run` is `None` for a summary on request."""

    def __init__(self, store: AgentStore, journal: Journal, setup: Setup, run: RunState | None) -> None:
        self._store, self._journal, self._run = store, journal, run
        self._prompt_budget = setup.settings.cost_budget
        self._budget, self._revision = setup.workspace.budget, journal.stored.revision

    async def apply(self) -> bool:
        """Whether there are any. Setting a budget changes the revision of each conversation that runs."""
        if (revision := self._journal.stored.revision) != self._revision:
            self._budget, self._revision = (await self._journal.workspace()).value.budget, revision
        return self._budget is not None or self._prompt_budget is not None

    async def check(self, unsaved: Decimal) -> None:
        limit, run = self._prompt_budget, self._run
        if limit is not None and run and (spent := unsaved + await self._cost_of(run)) >= limit:
            raise LimitError(
                f"The run has cost ${plain(spent)}, and reached its limit of cost_budget={plain(limit)}.",
                "Raise the limit, or ask for less at a time.",
            )
        if budget := self._budget:
            spent = unsaved + await self._store.spending.against(self._journal.info.workspace_id, budget)
            if spent >= budget.usd:
                raise _used_up(budget, spent)

    async def _cost_of(self, run: RunState) -> Decimal:
        """With the tasks that it has delegated, which join its usage only when they end."""
        cost = run.usage.cost or Decimal(0)
        for id in [run.child_of(call.call.id) for call in run.open_calls if call.started and call.idempotent]:
            journal = self._store.journals.get(id)
            if child := (journal and journal.state.run) or await task_of(self._store.state, id):
                cost += await self._cost_of(child)
        return cost


class Meter:
    """A charge rides in the journal's next commit, and is kept until one is known to have landed."""

    def __init__(self, prices: PriceList, store: AgentStore, journal: Journal, limits: Limits) -> None:
        self.limits = limits
        self._prices, self._spending, self._journal = prices, store.spending, journal
        self._unsaved: list[_Charge] = []
        self._attempts: list[_Attempt] = []
        self._id, self._numbers = token_hex(8), count()
        self._has_called = False

    @property
    def unsaved(self) -> list[Usage]:
        return [charge.usage for charge in self._unsaved]

    async def admit(self, model: str, *fallbacks: str) -> None:
        """Raise unless a call to these models may be made now."""
        if not self._has_called:  # Only once, so that no later step waits for the store's clock.
            self._has_called = True
            await self._spending.set_clock()
        if not await self.limits.apply():
            self._prices.prepare(model)
            return
        for selector in (model, *fallbacks):
            if not await self._prices.tariff(selector):
                raise InvalidConfigError(
                    f"No price is known for {selector}, so it cannot run under a budget.",
                    f"Open the agent with prices={{{selector!r}: Price(input=..., output=...)}}.",
                )
        await self.limits.check(sum((usage.cost for usage in self.unsaved if usage.cost), Decimal(0)))

    async def charge(self, model: str, usage: Usage) -> Usage:
        """Count one call, and return its usage with the cost. A provider's own figure beats the catalogue."""
        if (usage.cost is None or model in self._prices.given) and (
            tariff := await self._prices.tariff(model)
        ):
            usage = usage.model_copy(update={"cost": tariff(usage)})
        self._count(usage)
        return usage

    async def charge_reply(
        self, model: str, request: ModelRequest, reply: AssistantMessage
    ) -> AssistantMessage:
        """`model` is the one that was asked last. A server that counts no tokens must not come free."""
        if reply.model in self._prices.given or reply.model in request.options.fallback_models:
            model = reply.model
        usage = reply.usage
        if usage and (usage.total_tokens or usage.cost is not None):
            usage = await self.charge(model, usage)
        elif tariff := await self._prices.tariff(model):
            sent = estimate_tokens(request) - unsent_tokens(request, request.messages)
            guess = Usage(input_tokens=sent, output_tokens=estimate_tokens(reply))
            reported = usage or Usage()  # It may count searches, though no tokens.
            self._count(usage := reported.model_copy(update={"cost": tariff(guess + reported)}))
        return reply if usage is reply.usage else reply.model_copy(update={"usage": usage})

    async def add_to(self, batch: Batch) -> None:
        """Put the charges in a batch of the journal. Call `confirm` once that has landed."""
        for position, revision, charges in self._attempts:
            if await self._spending.has_landed(self._journal.id, position, revision):
                self._forget(charges)
        if self._unsaved:
            batch.puts.update((key, value) for key, value, _ in self._unsaved)
            self._attempts.append(_Attempt(self._journal.state.head + 1, batch.revision, [*self._unsaved]))

    def confirm(self) -> None:
        if self._attempts:
            self._forget(self._attempts[-1].charges)
            self._attempts = []

    async def __aenter__(self) -> None:
        """For calls outside a run, whose charges have no later commit to ride in if their work fails."""

    async def __aexit__(self, *_: object) -> None:
        async def plan(batch: Batch) -> list[Record]:
            await self.add_to(batch)
            return []

        if self._unsaved:
            with suppress(KitError):  # The first error says more.
                try:
                    await self._journal.append(plan, refresh=False)
                except NotFoundError:  # The conversation was deleted, and its spend outlives it.
                    charges = {key: value for key, value, _ in self._unsaved}
                    await self._spending.save(self._journal.info.workspace_id, charges)

    def _count(self, usage: Usage) -> None:
        if is_spend(usage):
            info, id = self._journal.info, f"{self._id}{next(self._numbers)}"
            key, value = self._spending.charge(info.workspace_id, info.user, id, usage)
            self._unsaved.append(_Charge(key, value, usage))

    def _forget(self, charges: list[_Charge]) -> None:
        self._unsaved = [charge for charge in self._unsaved if charge not in charges]


def is_spend(usage: Usage) -> bool:
    """Whether there is anything in it to count."""
    return bool(usage.total_tokens or usage.cost or usage.web_searches or usage.web_fetches)


def _used_up(budget: Budget, spent: Decimal) -> LimitError:
    return LimitError(
        f"The workspace has spent ${plain(spent)}, and reached its budget of "
        f"${plain(budget.usd)} a {budget.per}.",
        f"Raise it with set_budget(), or wait for the next {budget.per} in UTC.",
    )
