"""What is particular to Django.  The HTTP suite has what all middleware shares."""

import asyncio
import contextlib
import functools
import io
import json
import os
import sys
from datetime import timedelta
from types import SimpleNamespace

import django
import pytest
from django.conf import settings
from support import HOST, Declined, until

settings.configure(
    ALLOWED_HOSTS=["testserver"],
    DATABASES={
        alias: {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "HOST": HOST}
        for alias in ("default", "other")
    },
    INSTALLED_APPS=["pg_idempotency.django"],
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware"],
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [f"{__name__}.Authentication"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "UNAUTHENTICATED_USER": None,
    },
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
    USE_TZ=True,
)
# Django takes psycopg 2 only where it finds no other.
if "OLDEST" in os.environ:
    psycopg, sys.modules["psycopg"] = sys.modules["psycopg"], None
    __import__("django.db.backends.postgresql.base")
    sys.modules["psycopg"] = psycopg
django.setup()

# ruff: noqa: E402
from rest_framework import authentication, exceptions, permissions


class Authentication(authentication.BaseAuthentication):
    """Reads the body first, as the CSRF check of SessionAuthentication does."""

    def authenticate(self, request):
        request.POST  # noqa: B018
        if "Revoked" in request.headers:
            raise exceptions.PermissionDenied
        return request.headers["User"], None


from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import DatabaseError, connection, connections, models, transaction
from django.http import Http404, HttpResponse, JsonResponse
from django.template.response import SimpleTemplateResponse
from django.test import AsyncClient, Client, RequestFactory
from django.urls import clear_url_caches, path
from django.utils.decorators import method_decorator
from django.views import View
from rest_framework.decorators import action, api_view
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import GenericViewSet, ViewSet

from pg_idempotency import (
    InvalidArgumentError,
    TransactionEndedError,
    TransactionStateError,
    first_time,
    once,
    once_external,
    outside,
)
from pg_idempotency.django import idempotent
from pg_idempotency.django.test import clear_keys

urlpatterns = []
TOKEN = "t" * 32


class Payment(models.Model):
    id = models.AutoField(primary_key=True)
    scope = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "payments"


class Site:
    """Serves one view, to a caller that has the test's scope and passes the CSRF check."""

    def __init__(self, scope):
        self.scope = scope
        self.committed = []
        self.headers = {"Idempotency-Key": "k", "User": scope, "X-CSRFToken": TOKEN}
        self.client = Client(enforce_csrf_checks=True)
        self.client.cookies["csrftoken"] = TOKEN

    def protect(self, mode="transaction", **options):
        def scope(request):
            return getattr(request, "user", None) or request.headers["User"]

        return idempotent(**{"mode": mode, "scope": scope, "purge": False} | options)

    def serve(self, view):
        urlpatterns[:] = [path("", view)]
        clear_url_caches()

    def pay(self, request=None):
        payment = Payment.objects.create(scope=self.scope)
        transaction.on_commit(lambda: self.committed.append(connection.in_atomic_block))
        return {"id": payment.id}

    def post(self, data=None, headers=None, **options):
        if data is None:
            data, options["content_type"] = {"cents": 995}, "application/json"
        return self.client.post("/", data, headers=self.headers | (headers or {}), **options)


@pytest.fixture(params=[False, True], ids=["autocommit", "atomic_requests"])
def site(request, admin, scope):
    connections.settings["default"]["ATOMIC_REQUESTS"] = request.param
    yield Site(scope)
    connections.close_all()


def make_view(kind, protect, work):
    """Each way to apply the decorator."""

    def function(request):
        return JsonResponse(work(request), status=201)

    def api_function(request):
        assert request.data == {"cents": 995}
        return Response(work(request), status=201)

    class Plain(View):
        post = staticmethod(function)

    class Api(APIView):
        post = staticmethod(api_function)

    class Set(ViewSet):
        create = staticmethod(api_function)

    class ApiMethod(APIView):
        @protect
        def post(self, request):
            return api_function(request)

    class PlainMethod(View):
        @method_decorator(protect)
        def post(self, request):
            return function(request)

    return {
        "function": lambda: protect(function),
        "class": lambda: protect(Plain).as_view(),
        "dispatch": lambda: method_decorator(protect, name="dispatch")(Plain).as_view(),
        "as_view": lambda: protect(Plain.as_view()),
        "method": PlainMethod.as_view,
        "api class": lambda: protect(Api).as_view(),
        "api dispatch": lambda: method_decorator(protect, name="dispatch")(Api).as_view(),
        "api as_view": lambda: protect(Api.as_view()),
        "api viewset": lambda: protect(Set).as_view({"post": "create"}),
        "api function": lambda: protect(api_view(["POST"])(api_function)),
        "api method": ApiMethod.as_view,
        "api method of a function": lambda: api_view(["POST"])(protect(api_function)),
    }[kind]()


KINDS = ["function", "class", "dispatch", "as_view", "method"]
KINDS += [f"api {kind}" for kind in KINDS] + ["api viewset", "api method of a function"]


@pytest.mark.parametrize("mode", ["transaction", "external"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_view(site, seen, kind, mode):
    site.serve(make_view(kind, site.protect(mode), site.pay))
    if mode == "external" and "method" in kind and connection.settings_dict["ATOMIC_REQUESTS"]:
        with pytest.raises(TransactionStateError, match="put @idempotent on the class"):
            site.post()
        assert seen.state == (0, None)
        return

    first, second = site.post(), site.post()
    assert (first.status_code, first.json()) == (second.status_code, second.json())
    assert (second.status_code, second["Content-Type"]) == (201, "application/json")
    assert [r.get("Idempotent-Replayed") for r in (first, second)] == [None, "true"]
    assert site.post('{"cents": 1}', content_type="application/json").status_code == 422
    assert (seen.state, site.committed) == ((1, "completed"), [False])

    # Who may not ask gets no replay.
    refused = {"Revoked": "yes"} if "api" in kind else {"X-CSRFToken": "x" * 32}
    assert site.post(headers=refused).status_code == 403


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [
        ("raise", None, (0, None)),
        ("400", 400, (0, None)),
        ("402", 402, (0, "failed")),
        ("402 after an error", 402, (0, "failed")),
        ("402 keep", 402, (1, "failed")),
        ("201 after an error", 500, (0, None)),
        ("201 after an error in atomic", 201, (1, "completed")),
        ("201 set_rollback", 500, (0, None)),
    ],
)
def test_callbacks_follow_the_writes(site, seen, ending, status, state):
    @site.protect()
    def view(request):
        site.pay()
        if ending == "raise":
            raise Declined
        if "error" in ending:
            block = transaction.atomic() if "atomic" in ending else contextlib.nullcontext()
            with contextlib.suppress(DatabaseError), block:
                site.pay()
                Payment.objects.create(scope=None)
        if "keep" in ending:
            request.idempotency.keep()
        if "set_rollback" in ending:
            transaction.set_rollback(True)
        return HttpResponse(status=int(ending[:3]))

    site.serve(view)
    with contextlib.nullcontext() if status else pytest.raises(Declined):
        assert site.post().status_code == status
    assert (seen.state, len(site.committed)) == (state, state[0])


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("kind", ["api class", "api method"])
def test_rest_frameworks_exceptions_are_answers(site, seen, kind, keep):
    class PaymentRequired(exceptions.APIException):
        status_code = 402

    def work(request):
        site.pay()
        if keep:
            request.idempotency.keep()
        raise PaymentRequired

    site.serve(make_view(kind, site.protect(), work))
    first, second = site.post(), site.post()
    assert (first.status_code, first.content) == (second.status_code, second.content)
    assert (second.status_code, second["Idempotent-Replayed"]) == (402, "true")
    assert (seen.state, len(site.committed)) == ((keep, "failed"), keep)


@pytest.mark.parametrize(("mode", "state"), [("transaction", None), ("external", "failed")])
def test_http404_is_an_answer(site, seen, mode, state):
    def view(request):
        raise Http404

    site.serve(site.protect(mode)(view))
    assert site.post().status_code == 404
    assert seen.state == (0, state)


@pytest.mark.parametrize("kind", ["function", "class", "api class"])
def test_other_requests_keep_atomic_requests(site, seen, kind):
    def work(request):
        site.pay()
        raise Declined

    site.serve(make_view(kind, site.protect("external", required=False), work))
    del site.headers["Idempotency-Key"]
    with pytest.raises(Declined):
        site.post()
    assert seen.payments == (0 if connection.settings_dict["ATOMIC_REQUESTS"] else 1)


@pytest.mark.parametrize("api", [False, True])
@pytest.mark.parametrize("size", [10, 3_000_000], ids=["in memory", "on disk"])
def test_an_upload_behind_the_csrf_check(site, seen, size, api):
    def view(request):
        return JsonResponse(site.pay() | {"read": len(request.FILES["file"].read())})

    def upload(content=b"x", name="a.bin", note="n"):
        return site.post({"note": note, "file": SimpleUploadedFile(name, content * size)})

    site.serve(site.protect(body_limit=2**22)(api_view(["POST"])(view) if api else view))
    assert upload().json()["read"] == size
    assert upload()["Idempotent-Replayed"] == "true"
    for other in (upload(b"y"), upload(name="b.bin"), upload(note="m")):
        assert other.status_code == 422
    assert seen.state == (1, "completed")


def test_a_form_with_a_new_csrf_token(site, seen):
    site.serve(site.protect(ignore=["/csrfmiddlewaretoken"])(lambda _: JsonResponse(site.pay())))
    form = "application/x-www-form-urlencoded"
    # The second is the first, masked.
    for token in (TOKEN, "a" * 32 + TOKEN):
        response = site.post(f"cents=995&csrfmiddlewaretoken={token}", content_type=form)
    assert (response["Idempotent-Replayed"], seen.payments) == ("true", 1)


@pytest.mark.parametrize(
    "kind", ["text/plain", "application/json", "multipart/form-data; boundary=b"]
)
def test_a_body_that_is_gone_is_an_error(site, seen, kind):
    request = RequestFactory().generic("POST", "/", "{}", kind, headers=site.headers)
    request.read()
    request.POST  # noqa: B018
    with pytest.raises(ImproperlyConfigured, match=r"read request\.body first"):
        site.protect()(lambda _: HttpResponse())(request)
    assert seen.state == (0, None)


def test_a_template_is_rendered_inside_the_transaction(site, seen):
    template = SimpleNamespace(render=lambda context, request: str(site.pay()))
    site.serve(site.protect()(lambda _: SimpleTemplateResponse(template)))
    assert site.post().content == site.post().content != b""
    assert seen.state == (1, "completed")


@pytest.mark.parametrize("as_class", [False, True])
def test_an_async_view(admin, seen, scope, as_class):
    site = Site(scope)
    connections.settings["default"]["ATOMIC_REQUESTS"] = False

    async def view(request):
        payment = await Payment.objects.acreate(scope=scope)
        return JsonResponse({"id": payment.id}, status=int(request.headers["Status"]))

    class Async(View):
        async def post(self, request):
            return await view(request)

    async def statuses():
        client, found = AsyncClient(), []
        for status in ("503", "201", "200"):
            response = await client.post("/?a=é", headers=site.headers | {"Status": status})
            found.append(response.status_code)
        await sync_to_async(connections.close_all)()
        return found

    site.serve(site.protect()(Async).as_view() if as_class else site.protect()(view))
    assert asyncio.run(statuses()) == [503, 201, 201]
    assert seen.state == (1, "completed")


def test_a_timeout_frees_the_key_while_the_view_runs(site, seen, scope):
    @site.protect(timeout=timedelta(seconds=1))
    def view(request):
        with contextlib.suppress(Exception):
            site.pay()
            connection.cursor().execute("SELECT pg_sleep(60)")
        assert once(seen.conn, scope=scope, key="k", wait=timedelta(minutes=1), work=lambda _: None)
        with contextlib.suppress(Exception):
            site.pay()
        return HttpResponse()

    site.serve(view)
    assert json.loads(site.post().content)["code"] == "try_again"
    assert (seen.state, site.committed) == ((0, "completed"), [])


def test_misuse(site):
    with pytest.raises(InvalidArgumentError, match="mode"):
        site.protect("atomic")
    with pytest.raises(InvalidArgumentError, match="timeout must be a timedelta"):
        site.protect(timeout=30)
    with pytest.raises(InvalidArgumentError, match="ignore must be a list"):
        site.protect(ignore="/sent_at")
    site.serve(site.protect(scope=lambda request: None)(lambda _: HttpResponse()))
    with pytest.raises(InvalidArgumentError, match="scope"):
        site.post()
    site.serve(site.protect()(site.protect()(lambda _: HttpResponse())))
    with pytest.raises(ImproperlyConfigured, match="twice"):
        site.post()
    with pytest.raises(RuntimeError, match="only in Django's tests"):
        clear_keys()


def test_the_calls_join_an_atomic_block(site, seen, scope):
    def work(_):
        site.pay()

    def fail(_):
        site.pay()
        raise Declined

    with transaction.atomic():
        with pytest.raises(Declined):
            once(connection, scope=scope, key="k", work=fail)
        once(connection, scope=scope, key="k", work=work)
        assert first_time(connection, scope=scope, key="message")
        with pytest.raises(TransactionStateError):
            once_external(connection, scope=scope, key="external", work=fail)
        assert (seen.state, site.committed) == ((0, None), [])
    assert (seen.state, site.committed) == ((1, "completed"), [False])


@pytest.mark.parametrize("sql", ["COMMIT", "ROLLBACK", "SELECT 1; COMMIT", r"SELECT '\''; ABORT"])
def test_the_orm_cannot_write_after_a_commit_or_rollback(site, seen, scope, sql):
    def work(_):
        # This hides the last of them from the package until it has run.
        connection.cursor().execute("SET LOCAL standard_conforming_strings = off")
        with contextlib.suppress(TransactionEndedError):
            connection.cursor().execute(sql)
        site.pay()

    with pytest.raises(TransactionEndedError):
        once(connection, scope=scope, key="k", work=work)
    assert (seen.state, site.committed) == ((0, None), [])
    assert Payment.objects.filter(scope=scope).count() == 0


def test_a_lease_is_renewed_and_the_command_purges(site, seen, scope, capsys):
    def work(_):
        deadline = seen.column("lease_until")
        with transaction.atomic():
            site.pay()
            until(lambda: seen.column("lease_until") > deadline)

    lease, ttl = timedelta(seconds=3), timedelta(microseconds=1)
    once_external(connection, scope=scope, key="k", lease=lease, ttl=ttl, work=work)
    until(lambda: seen.column("purge_after < now()"))
    call_command("purge_idempotency_keys", batch_size=1)
    assert "Expired keys deleted: " in capsys.readouterr().out
    assert seen.state == (1, None)


def test_the_driver_is_the_one_that_was_meant():
    assert connection.Database.__name__ == ("psycopg2" if "OLDEST" in os.environ else "psycopg")


@pytest.mark.parametrize("kind", ["function", "api class"])
@pytest.mark.parametrize("error", [Declined, Http404])
def test_an_external_view_keeps_atomic_requests(site, seen, kind, error):
    def work(request):
        assert seen.state == (0, "processing")
        site.pay()
        raise error

    site.serve(make_view(kind, site.protect("external"), work))
    with contextlib.suppress(Declined):
        site.post()
    assert seen.payments == (0 if connection.settings_dict["ATOMIC_REQUESTS"] else 1)


@pytest.mark.parametrize(("status", "paid"), [(201, 1), (402, 0)])
def test_an_external_view_can_end_in_a_transaction(site, seen, status, paid):
    @site.protect("external")
    def view(request):
        request.idempotency.attempt.save_checkpoint("charged")
        assert seen.column("checkpoint") == "charged"
        request.idempotency.begin()
        site.pay()
        assert seen.payments == 0
        return HttpResponse(status=status)

    site.serve(view)
    assert [site.post().status_code for _ in range(2)] == [status] * 2
    assert (seen.payments, site.committed) == (paid, [False] * paid)


def test_a_write_to_another_database_is_refused_but_outside(site, seen, scope):
    def audit():
        Payment.objects.using("other").create(scope=scope)
        Payment.objects.create(scope=scope)

    @site.protect()
    def view(request):
        site.pay()
        assert Payment.objects.using("other").filter(scope=scope).count() == 0
        outside(audit)
        audit()

    site.serve(view)
    with pytest.raises(TransactionStateError, match=r"'other'.*`using`.*outside"):
        site.post()
    assert (seen.state, site.committed) == ((2, None), [])


def test_so_is_a_write_that_follows_a_read_in_one_string(site, seen, scope):
    def work(_):
        cursor = connections["other"].cursor()
        cursor.execute("SELECT 1; SELECT '; DELETE';")
        assert cursor.description
        site.pay()
        with pytest.raises(TransactionStateError, match="'other'"):
            cursor.execute(f"SELECT 1; INSERT INTO payments (scope) VALUES ('{scope}')")

    once(connection, scope=scope, key="k", work=work)
    assert seen.state == (1, "completed")


def test_so_is_a_function_that_can_write(site, seen, scope):
    def work(_):
        cursor = connections["other"].cursor()
        cursor.execute("SELECT balance() IS NULL, verify('a claim (open)')")
        assert cursor.fetchall() == [(False, True)]
        with pytest.raises(TransactionStateError, match=r"'other'.*STABLE"):
            cursor.execute("SELECT charge(%s)", [scope])

    once(connection, scope=scope, key="k", work=work)
    assert seen.state == (0, "completed")


def test_a_rollback_of_tx_does_not_undo_a_functions_write_in_silence(site, seen, scope):
    def work(tx):
        tx.cursor().execute("SELECT charge(%s)", [scope])
        connection.cursor().execute("SELECT charge(%s)", [scope])
        tx.rollback()

    with pytest.raises(TransactionEndedError, match="mixed with others"):
        once(connection, scope=scope, key="k", work=work)
    assert seen.state == (0, None)


def test_a_replay_needs_the_objects_permission(site, seen, scope):
    class Owner(permissions.BasePermission):
        def has_object_permission(self, request, view, payment):
            return "Disowned" not in request.headers

    @site.protect()
    class Payments(GenericViewSet):
        queryset = Payment.objects.all()
        permission_classes = [Owner]

        def refund(self, request, pk):
            return Response(self.get_object().id)

    payment = Payment.objects.create(scope=scope)
    view = Payments.as_view({"post": "refund"})
    site.serve(functools.wraps(view)(lambda request: view(request, pk=payment.id)))
    assert site.post().status_code == 200
    assert site.post(headers={"Disowned": "yes"}).status_code == 403
    Payment.objects.filter(scope=scope).delete()
    assert site.post()["Idempotent-Replayed"] == "true"


@pytest.mark.parametrize("around_as_view", [False, True])
def test_an_actions_own_options_win(site, seen, around_as_view):
    class Payments(ViewSet):
        def create(self, request):
            return Response(request.idempotency.mode)

        @action(detail=False, methods=["post"])
        @site.protect("external")
        def charge(self, request):
            return Response([request.idempotency.mode, connection.in_atomic_block])

    protect, modes = site.protect(), []
    protected = Payments if around_as_view else protect(Payments)
    for name in ("create", "charge"):
        view = protected.as_view({"post": name})
        site.serve(protect(view) if around_as_view else view)
        modes.append(site.post(headers={"Idempotency-Key": name}).json())
    assert modes == ["transaction", ["external", connection.settings_dict["ATOMIC_REQUESTS"]]]


def test_a_refusal_inside_a_tests_transaction_is_stored_without_its_writes(site, scope):
    site.serve(site.protect()(lambda _: JsonResponse(site.pay(), status=402)))
    with transaction.atomic():
        assert [site.post().get("Idempotent-Replayed") for _ in range(2)] == [None, "true"]
        assert not Payment.objects.filter(scope=scope).exists()
    assert site.committed == []


@pytest.mark.direct
def test_round_trips(site, relay, monkeypatch):
    """They are those of an unprotected request, a new key and its replay."""

    def view(_):
        return JsonResponse(site.pay())

    def post(view, key):
        site.serve(view)
        before = relay.round_trips
        assert site.post(headers={"Idempotency-Key": key}).status_code == 200
        return relay.round_trips - before

    connection.close()
    monkeypatch.setitem(connection.settings_dict, "HOST", relay.host)
    protected = site.protect()(view)
    post(protected, "first")
    counts = post(view, ""), post(protected, "k"), post(protected, "k")
    connection.close()
    expected = (7, 4) if connection.Database.__name__ == "psycopg2" else (3, 2)
    assert counts == (3 if connection.settings_dict["ATOMIC_REQUESTS"] else 1, *expected)


@pytest.mark.parametrize("missing", [0, 10])
def test_a_form_that_was_cut_short_behind_the_csrf_check(site, seen, missing):
    site.serve(site.protect()(lambda _: JsonResponse(site.pay())))
    body = b'--b\r\nContent-Disposition: form-data; name="cents"\r\n\r\n995\r\n--b--\r\n'
    sent = {"wsgi.input": io.BytesIO(body[: len(body) - missing])}
    kind = "multipart/form-data; boundary=b"
    response = site.client.generic("POST", "/", body, kind, headers=site.headers, **sent)
    expected = (400, (0, None)) if missing else (200, (1, "completed"))
    assert (response.status_code, seen.state) == expected


def test_a_replay_is_refused_by_the_views_own_get_object(site):
    @site.protect()
    class Refund(APIView):
        def get_object(self, pk):
            if "Disowned" in self.request.headers:
                raise exceptions.PermissionDenied
            return pk

        def post(self, request, pk):
            return Response(self.get_object(pk))

    view = Refund.as_view()
    site.serve(functools.wraps(view)(lambda request: view(request, pk=7)))
    assert [site.post().status_code for _ in range(2)] == [200, 200]
    assert site.post(headers={"Disowned": "yes"}).status_code == 403


def test_a_view_that_is_exempt_from_atomic_requests_stays_so(site):
    view = transaction.non_atomic_requests(
        lambda _: JsonResponse([connection.in_atomic_block], safe=False)
    )
    site.serve(site.protect("external")(view))
    assert site.post().json() == [False]


@pytest.mark.parametrize("binding", [False, True], ids=["client binds", "server binds"])
@pytest.mark.parametrize("mode", ["transaction", "external"])
def test_the_work_can_iterate_over_rows_that_it_locks(site, seen, monkeypatch, mode, binding):
    def lock():
        rows = Payment.objects.filter(scope=site.scope).select_for_update()
        return len(list(rows.iterator(chunk_size=1)))

    @site.protect(mode)
    def view(request):
        if mode == "external":
            request.idempotency.begin()
        site.pay()
        first_time(connection, scope=site.scope, key="nested", work=site.pay, purge=False)
        return JsonResponse([lock(), outside(lock)], safe=False)

    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", binding)
    site.serve(view)
    assert site.post().json() == [2, 0]
    assert seen.state == (2, "completed")
    # Outside a transaction, a cursor needs WITH HOLD again.
    assert len(list(Payment.objects.filter(scope=site.scope).iterator(chunk_size=1))) == 2
