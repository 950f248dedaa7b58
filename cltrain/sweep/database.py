"""Where a study is kept: a SQLite file, or a server. No message holds a password."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sql
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from cltrain.errors import InputError, RunError

_LOCK = sql.Table(
    "cltrain_turn",
    sql.MetaData(),
    sql.Column("id", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("taken", sql.Integer),
)
_EXAMPLE = "postgresql://USER@HOST/DATABASE"
_DRIVERS = {"postgresql": "'psycopg[binary]'", "mysql": "pymysql, and begin the URL with mysql+pymysql://"}
PATIENCE_SECONDS = 120
"""How long a worker waits for SQLite's locks, and how long a server lets a frozen one keep the lock."""


def parse_url(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except (SQLAlchemyError, ValueError):
        url = None
    # After an unescaped '@', the rest of a password would be shown as the host or the database.
    if url is None or (url.host and "@" in f"{url.host}{url.database}{url.query}" and url.password):
        raise InputError(f"--storage: expected a URL such as {_EXAMPLE}. In a password, write '@' as %40.")
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise InputError("--storage: expected a file for SQLite, as in sqlite:///studies.db.")
        return file_url(Path(url.database or ""))
    if url.drivername in ("postgres", "postgresql"):
        driver = "psycopg2" if find_spec("psycopg2") and not find_spec("psycopg") else "psycopg"
        return url.set(drivername=f"postgresql+{driver}")
    return url


def file_url(path: Path) -> sql.URL:
    return sql.URL.create("sqlite", database=str(path.absolute()))


def _without_secrets(url: sql.URL) -> str:
    """Without the query, which may hold a password too."""
    parts = url.username, None, url.host, url.port, url.database
    return sql.URL.create(url.get_backend_name(), *parts).render_as_string()


class Database:
    def __init__(self, url: sql.URL):
        self._url, self.name, is_file = url, _without_secrets(url), url.get_backend_name() == "sqlite"
        options = {"connect_args": {"timeout": PATIENCE_SECONDS}} if is_file else {"pool_pre_ping": True}
        # SQLite locks a whole file, which would shut out the very writes that our lock is for.
        lock_url = url.set(database=f"{url.database}.turn") if is_file else url
        try:
            self._engine = sql.create_engine(lock_url, **options)
        except ImportError:
            package = _DRIVERS.get(url.get_backend_name(), "the driver that SQLAlchemy names for it")
            raise InputError(f"{self.name} needs a driver. Run: pip install {package}") from None
        except (SQLAlchemyError, ValueError):
            raise InputError(f"--storage: cannot use {self.name}. Give a URL such as {_EXAMPLE}.") from None
        with self.errors():
            self._engine.connect().close()
            self._create_lock()
        with self.lock():  # Workers that start together would each create Optuna's tables.
            try:
                # Optuna reads braces as a template.
                text = url.render_as_string(hide_password=False).replace("{", "{{").replace("}", "}}")
                self.storage = RDBStorage(text, options)
            except RuntimeError:
                raise RunError(
                    f"{self.name} is from another version of Optuna. Use a new database."
                ) from None

    def close(self) -> None:
        self.storage.remove_session()
        self.storage.engine.dispose()
        self._engine.dispose()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Admits one worker at a time. It locks a row, so it is released when its holder dies."""
        with self.errors(), self._engine.begin() as connection:
            if self._url.get_backend_name() == "postgresql":
                limit = f"SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE_SECONDS}s'"
                connection.execute(sql.text(limit))
            connection.execute(_LOCK.update().values(taken=1))
            yield

    def now(self) -> float:
        """By the database's clock, since those of the workers may disagree."""
        with self.storage.engine.connect() as connection:
            moment = connection.execute(sql.select(sql.func.current_timestamp())).scalar_one()
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, StorageInternalError) as error:
            cause = error.__cause__ if isinstance(error, StorageInternalError) else error
            reason = str(getattr(cause, "orig", cause)).strip().partition("\n")[0]
            query = self._url.normalized_query
            secrets = self._url.password, *query.get("password", ()), *query.get("passwd", ())
            for secret in filter(None, secrets):
                reason = reason.replace(str(secret), "***")
            raise DatabaseFailure(f"cannot use the study in {self.name}: {reason}") from None

    def _create_lock(self) -> None:
        """Another worker may be doing the same, and then one of the two is refused."""
        for attempts_left in reversed(range(4)):
            with suppress(DBAPIError) if attempts_left else nullcontext():
                _LOCK.create(self._engine, checkfirst=True)
                with self._engine.begin() as connection:
                    if connection.execute(_LOCK.select()).first() is None:
                        connection.execute(_LOCK.insert().values(id=1))
                return
            time.sleep(random.uniform(0.05, 0.2))


class DatabaseFailure(RunError):
    """The database failed, which is no fault of the trial that was running."""
