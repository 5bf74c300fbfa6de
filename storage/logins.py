"""The dashboard's logins, which all services on the database share."""

import secrets
from datetime import timedelta

from sqlalchemy import Engine, delete
from sqlalchemy.orm import sessionmaker

from storage.models import Login, get_utc_now


class LoginStore:
    """Creates, checks and deletes dashboard logins."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine).begin

    def create_login(self, lifetime_seconds: int) -> str:
        """Return the new login's id. Expired logins are deleted."""
        login_id = secrets.token_urlsafe(16)
        with self._transaction() as session:
            session.execute(delete(Login).where(Login.expires_at < get_utc_now()))
            session.add(
                Login(id=login_id, expires_at=get_utc_now() + timedelta(seconds=lifetime_seconds))
            )
        return login_id

    def is_active(self, login_id: str) -> bool:
        with self._transaction() as session:
            login = session.get(Login, login_id)
            return login is not None and login.expires_at >= get_utc_now()

    def delete_login(self, login_id: str) -> None:
        with self._transaction() as session:
            session.execute(delete(Login).where(Login.id == login_id))
