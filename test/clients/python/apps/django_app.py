"""Function views, and REST framework for the route behind a parser."""

import functools

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from places import BlockingPlan
from plan import METHODS, as_scope, blocking, routes

from pg_idempotency import outside
from pg_idempotency.django import idempotent

urlpatterns = []


@functools.cache
def payments():
    class Payment(models.Model):
        id = models.BigAutoField(primary_key=True)
        tag = models.TextField()
        derived_key = models.UUIDField(null=True)

        class Meta:
            app_label = "shop"
            db_table = "payments"

    return Payment.objects


def on_django(tx, sql, values):
    with connection.cursor() as cursor:
        cursor.execute(sql, values if "%(" in sql else None)
        return cursor.description and cursor.fetchone()[0]


def handle(request):
    body = None if request.path == "/parsed" else request.body
    plan = BlockingPlan(request.headers, request.path, body, lambda: request.idempotency)
    plan.on_given, plan.outside = on_django, outside
    plan.pool_pay = lambda tag, key: payments().create(tag=tag, derived_key=key).id
    blocking(plan.perform(plan.steps))
    content, headers = plan.respond()
    pieces = plan.pieces(content)
    response = (StreamingHttpResponse if pieces else HttpResponse)(
        plan.stream(pieces) if pieces else content,
        status=plan.status,
        content_type="application/json",
    )
    for name, value in headers:
        response[name] = f"{response[name]}, {value}" if name in response else value
    return response


def behind_a_parser(protect):
    from rest_framework.authentication import BaseAuthentication
    from rest_framework.decorators import api_view, authentication_classes

    class Parsing(BaseAuthentication):
        def authenticate(self, request):
            request.data  # noqa: B018

    return api_view(METHODS)(authentication_classes([Parsing])(protect(handle)))


def outer_middleware(get_response):
    def middleware(request):
        response = get_response(request)
        if "Test-Outer" in request.headers:
            response["Test-Outer"] = request.headers["Test-Outer"]
        return response

    return middleware


def create(atomic_requests):
    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.postgresql",
                "NAME": "postgres",
                "ATOMIC_REQUESTS": atomic_requests,
                "OPTIONS": {"pool": {"min_size": 4, "timeout": 2}},
            }
        },
        MIDDLEWARE=[f"{__name__}.outer_middleware"],
        REST_FRAMEWORK={"UNAUTHENTICATED_USER": None},
        ROOT_URLCONF=__name__,
    )
    application = get_wsgi_application()
    payments()
    for route, options in routes(
        lambda request: as_scope(request.headers.get("Client-Id"))
    ).items():
        protect = idempotent(**options)
        view = behind_a_parser(protect) if route == "/parsed" else protect(handle)
        urlpatterns.append(path(route[1:], view))
    return application
