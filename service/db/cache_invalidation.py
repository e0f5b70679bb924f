"""Tells a process that something it has cached has changed, in this process or in another.

A transaction names the topics that it touches, and gives each a new random stamp as it commits. Comparing stamps
needs neither agreeing clocks nor ids that arrive in order.
"""

import math
import time
import zlib
from collections.abc import Iterable

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from tilewright.service.db.tables import RevisionRow

DEVICES, TOKENS = "devices", "tokens"
LOOKUPS = "lookups"  # what every lookup rests on: the kinds of device, their environments, and users' kernels
DELETIONS = "deletions"  # of results
RESULTS = "results"  # changes with any problem's topic
FRESH_S = 0.5  # no request is answered from what its process knew longer ago

# Few enough to read several times a second, and so many that a busy fleet leaves most cached answers alone.
_PROBLEM_TOPICS = 1024
_STAMP = select(RevisionRow.stamp).where(RevisionRow.topic == bindparam("topic"))


def of_problem(key: str) -> str:
    return f"{RESULTS}/{zlib.crc32(key.encode()) % _PROBLEM_TOPICS}"


def touch(session: Session, *topics: str) -> None:
    touched(session).update(topics)


def touched(session: Session) -> set[str]:
    topics: set[str] = session.info.setdefault("touched", set())
    return topics


def stamp(session: Session, topic: str) -> str | None:
    return session.connection().scalar(_STAMP, {"topic": topic})


def stamps(session: Session, topics: Iterable[str]) -> dict[str, str]:
    """Return the current stamp of each of these topics that has one."""
    found = select(RevisionRow.topic, RevisionRow.stamp).where(RevisionRow.topic.in_(set(topics)))
    return dict(session.connection().execute(found).all())


class Changes:
    """Records when this process noticed each topic's last change, by `time.monotonic`."""

    def __init__(self) -> None:
        self.checked_at = -math.inf
        self._stamps: dict[str, str] = {}
        self._noticed_at: dict[str, float] = {}

    def since(self, moment: float, *topics: str) -> bool:
        for topic in topics:  # noqa: SIM110, since every lookup does this several times, and `any` is slower
            if self._noticed_at.get(topic, -math.inf) >= moment:
                return True
        return False

    def topics_since(self, moment: float) -> set[str]:
        return {topic for topic, noticed_at in self._noticed_at.copy().items() if noticed_at >= moment}

    def notice(self, topics: Iterable[str]) -> None:
        for topic in topics:
            self._noticed_at[topic] = self._noticed_at[topic.partition("/")[0]] = time.monotonic()

    def check(self, session: Session) -> None:
        """Poll the topics' stamps for changes by other processes."""
        began = time.monotonic()
        stamps = dict(session.connection().execute(select(RevisionRow.topic, RevisionRow.stamp)).all())
        self.notice({topic for topic, _ in stamps.items() ^ self._stamps.items()})
        self._stamps, self.checked_at = stamps, began
