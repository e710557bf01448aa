"""Function views, and REST framework for the route behind a parser."""

from contextlib import suppress

import psycopg
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from plan import METHODS, Plan, routes

from pg_idempotency.django import idempotent

urlpatterns = []


def perform(plan, steps):
    for sql, tx, ignored in plan.statements(steps):
        with (
            suppress(*ignored),
            connection.cursor() if tx else psycopg.connect(autocommit=True) as place,
        ):
            cursor = place.execute(sql, plan.values)
            plan.note(sql, cursor.fetchone)


def handle(request):
    body = None if request.path == "/parsed" else request.body
    plan = Plan(request.headers["Test-Plan"], request.idempotency)
    perform(plan, plan.steps)
    content = plan.body(body)

    def stream():
        yield content[:1]
        perform(plan, ["hang"])
        yield content[1:]

    kind, content_or_stream = (
        (StreamingHttpResponse, stream()) if plan.answer == "stream" else (HttpResponse, content)
    )
    response = kind(content_or_stream, status=plan.status, content_type="application/json")
    for name, value in plan.headers:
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
    for route, options in routes(lambda request, name: request.headers.get(name)).items():
        protect = idempotent(**options)
        view = behind_a_parser(protect) if route == "/parsed" else protect(handle)
        urlpatterns.append(path(route[1:], view))
    return application
