from django.apps import AppConfig


class IdempotencyConfig(AppConfig):
    name = "pg_idempotency.django"
    label = "pg_idempotency"
