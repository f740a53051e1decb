import copy
import pickle
import subprocess
import sys
import traceback

import pytest

import agents_kit
from _kit_core.tasks import NoAnswerError
from agents_kit import ConflictError, ContextOverflowError, KitError, NotFoundError, ToolError


class OrderError(NotFoundError):
    def __init__(self, number, shop):
        super().__init__(f"{shop} has no order {number}.", "See list_orders().")
        self.number = number


class SlowError(KitError, TimeoutError):
    pass


class WrapperError(KitError):
    def __init__(self, message, cause):
        self.cause = cause
        super().__init__(message)


def test_the_message_is_the_cause_and_then_the_remedy():
    error = NotFoundError("No file 'a. b'.", "Check it. Then try again.")
    assert (error.cause, error.remedy) == ("No file 'a. b'.", "Check it. Then try again.")
    assert error.args == (str(error),) == ("No file 'a. b'. Check it. Then try again.",)


@pytest.mark.parametrize("args", [(), ("One. Two.",), ("Refused.", 403), (OSError("full"),)])
def test_other_arguments_mean_what_they_do_for_any_exception(args):
    error, plain = KitError(*args), Exception(*args)
    assert (error.args, str(error), error.cause, error.remedy) == (plain.args, str(plain), str(plain), None)


def test_a_subclass_keeps_a_cause_of_its_own():
    assert WrapperError("It failed.", cause=5).cause == 5


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    "error",
    [
        KitError("Plain."),
        ConflictError("Changed.", "Read it again.", current_revision=3),
        ContextOverflowError("Too long.", "Shorten it.", window=8),
        NoAnswerError("Silence.", "Try again."),
        OrderError(7, "Acme"),
        SlowError("Too slow.", "Wait."),
        ToolError("No."),
    ],
)
def test_a_copy_has_the_class_and_every_field(error, clone):
    twin = clone(error)
    assert (type(twin), twin.args, vars(twin)) == (type(error), error.args, vars(error))


def test_another_kits_error_pickles_without_agents_kit():
    program = """
import asyncio, pickle, sys, providers_kit, storage_kit
try:
    asyncio.run(storage_kit.StateStore.connect(None))
except Exception as error:
    twin = pickle.loads(pickle.dumps(error))
    print(type(twin).__name__, twin.args == error.args, "agents_kit" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout == "InvalidConfigError True False\n"


def test_a_traceback_names_a_class_that_can_be_imported():
    def shown(error):
        return traceback.format_exception_only(error)[0].partition(":")[0]

    for name in (name for name in agents_kit.__all__ if name.endswith("Error")):
        assert shown(getattr(agents_kit, name)("Oh.")) == f"agents_kit.{name}"
    assert shown(NoAnswerError("Oh.")) == "agents_kit.IntegrationError"
    assert shown(OrderError(7, "Acme")) == f"{__name__}.OrderError"
