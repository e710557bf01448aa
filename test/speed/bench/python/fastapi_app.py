"""One FastAPI route, which makes a payment.  PROTECTION is "none" or "package"."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

from pg_idempotency.asgi import IdempotencyMiddleware

# With autocommit, the unprotected payment takes one round trip.
pool = AsyncConnectionPool(min_size=8, kwargs={"autocommit": True}, open=False)


@asynccontextmanager
async def lifespan(_):
    async with pool:
        yield


application = FastAPI(lifespan=lifespan)
if os.environ["PROTECTION"] == "package":
    application.add_middleware(
        IdempotencyMiddleware, pool=pool, mode="transaction", scope=lambda _: "shop"
    )


class Card(BaseModel):
    token: str


class Order(BaseModel):
    amount: int
    currency: str
    card: Card


@application.post("/payments", status_code=201)
async def pay(order: Order):
    async with pool.connection() as connection:
        cursor = await connection.execute(
            "INSERT INTO bench.payments (cents, reference) VALUES (%s, %s) RETURNING id",
            [order.amount, order.card.token],
        )
        (payment,) = await cursor.fetchone()
    return {"id": payment, "status": "paid", "amount": order.amount, "currency": order.currency}
