"""Shared set-up for tests that run commands on a harness study's database."""

from tests.support.fake_twilio_server import ACCOUNT_SID, AUTH_TOKEN, FROM_NUMBER
from tests.support.harness import SECRET


def set_secret_key(monkeypatch):
    monkeypatch.setenv("JITAI_SECRET_KEY", SECRET)


def set_twilio_environment(monkeypatch, fake_twilio, **overrides):
    set_secret_key(monkeypatch)
    settings = {"ACCOUNT_SID": ACCOUNT_SID, "AUTH_TOKEN": AUTH_TOKEN, "FROM_NUMBER": FROM_NUMBER}
    for name, value in (settings | {"STAND_IN_PORT": fake_twilio.server_port} | overrides).items():
        monkeypatch.setenv(f"TWILIO_{name}", str(value))
