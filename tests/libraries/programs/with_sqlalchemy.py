"""SQLAlchemy's ORM. A cancelled turn's transaction must be rolled back."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

from sqlalchemy import create_engine, func, select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from tests.libraries.programs import (
    WAITING,
    AsyncAgent,
    PlainAgent,
    noting_how_it_ends,
    wait_until_cancelled,
)


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"
    id: Mapped[int] = mapped_column(primary_key=True)


COUNT = select(func.count(Sale.id))


class Async(AsyncAgent):
    @asynccontextmanager
    async def connect(self):
        engine = create_async_engine("sqlite+aiosqlite:///sales.db")
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        yield async_sessionmaker(engine)
        await engine.dispose()

    async def turn(self, turn):
        with noting_how_it_ends():
            async with self.client.begin() as session:
                session.add(Sale())
                yield await session.scalar(COUNT)
                if turn.input == "wait":
                    yield WAITING
                    await asyncio.Event().wait()


class Plain(PlainAgent):
    @contextmanager
    def connect(self):
        engine = create_engine("sqlite://")  # Each thread gets a database of its own.
        Base.metadata.create_all(engine)
        yield sessionmaker(engine)
        engine.dispose()

    def turn(self, turn):
        with noting_how_it_ends(), self.client.begin() as session:
            session.add(Sale())
            yield session.scalar(COUNT)
            if turn.input == "wait":
                yield from wait_until_cancelled()
