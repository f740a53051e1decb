import os
from functools import cache

from django.db import connections
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from agents_kit import BusyError, InvalidInputError
from agents_kit.sync import Agent, open_agent
from django_shop.models import Order


def order_status(order_id: int) -> str:
    """Look up where an order is."""
    try:
        order = Order.objects.filter(pk=order_id).first()
        return order.status if order else "There is no such order."
    finally:
        connections.close_all()  # A tool runs on a thread of the agent's, where no request ends to do this.


@cache
def support_agent() -> Agent:
    """It is opened by the first request, and so after a server has forked. It shuts down at exit."""
    return open_agent("./django-store", model=os.environ.get("SUPPORT_MODEL", "local"), tools=[order_status])


@require_POST
def answer(request: HttpRequest, ticket: int) -> JsonResponse:
    chat = support_agent().workspace("shop").conversation(f"ticket-{ticket}")
    try:
        reply = chat.prompt(request.POST.get("message", ""))
    except InvalidInputError as error:
        return JsonResponse({"error": error.cause}, status=400)
    except BusyError:
        return JsonResponse({"error": "The last message is still being answered."}, status=409)
    return JsonResponse({"answer": reply.output})


urlpatterns = [path("tickets/<int:ticket>", answer)]
