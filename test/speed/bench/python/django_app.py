"""One Django view, which makes a payment.  PROTECTION is "none" or "package"."""

import json
import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import models
from django.http import JsonResponse
from django.urls import path

from pg_idempotency.django import idempotent

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": os.environ["PGDATABASE"],
            "CONN_MAX_AGE": None,
        }
    },
)
application = get_wsgi_application()


class Payment(models.Model):
    cents = models.IntegerField()
    reference = models.TextField()

    class Meta:
        app_label = "bench"
        db_table = '"bench"."payments"'

    def __str__(self):
        return self.reference


def pay(request):
    order = json.loads(request.body)
    payment = Payment.objects.create(cents=order["amount"], reference=order["card"]["token"])
    return JsonResponse(
        {
            "id": payment.id,
            "status": "paid",
            "amount": order["amount"],
            "currency": order["currency"],
        },
        status=201,
    )


if os.environ["PROTECTION"] == "package":
    pay = idempotent(mode="transaction", scope=lambda _: "shop")(pay)

urlpatterns = [path("payments", pay)]
