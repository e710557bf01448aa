"""Where a plan's statements run."""

import re

import psycopg
from plan import Plan, done
from sqlalchemy import Uuid, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

POOL = {"pool_size": 4, "max_overflow": 0, "pool_timeout": 2}


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    tag: Mapped[str]
    derived_key: Mapped[str | None] = mapped_column(Uuid(as_uuid=False))


async def on_psycopg(conn, sql, values):
    cursor = await done(conn.execute(sql, values if "%(" in sql else None))
    return cursor.description and (await done(cursor.fetchone()))[0]


async def on_session(session, sql, values):
    result = await done(session.execute(text(re.sub(r"%\((\w+)\)s", r":\1", sql)), values))
    return result.scalar() if result.returns_rows else None


async def pay_in_session(session, tag, derived_key):
    payment = Payment(tag=tag, derived_key=derived_key)
    session.add(payment)
    await done(session.flush())
    number = payment.id
    await done(session.commit())
    return number


class AsyncPlan(Plan):
    async def on_own(self, sql, values):
        async with await psycopg.AsyncConnection.connect(autocommit=True) as own:
            return await on_psycopg(own, sql, values)


class BlockingPlan(Plan):
    def on_own(self, sql, values):
        with psycopg.connect(autocommit=True) as own:
            return own.execute(sql, values if "%(" in sql else None).fetchone()[0]
