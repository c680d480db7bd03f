"""The books of a Regions: a meter for each thread and region, and the totals of the threads that have ended."""

import os
import threading
import weakref
from typing import Any, NamedTuple

from perfev._native import OBJECTS, address_of
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Counts
from perfev.live.counting.layout import Layout, Row


class Total(NamedTuple):
    calls: int
    counts: Counts


class Account:
    """The meters of one thread. They can still be read when the thread has ended and its Counters is gone."""

    def __init__(self, counters: Counters, events: list[str]) -> None:
        self.counters = weakref.ref(counters)
        self.meters: dict[str, Any] = {}
        self._engine = counters._engine
        # Without the thread's id, the rows of all threads are equal, and so their cells simply add up.
        self.rows = {event: _of_no_thread(self._engine.layout.rows[event]) for event in events}

    def meter(self, name: str) -> object:
        handle = self._engine.handle
        if name in self.meters:
            return self.meters[name]
        return self.meters.setdefault(name, OBJECTS["Meter"](handle, address_of(handle), self._engine.failure))


def _of_no_thread(row: Row) -> Row:
    return row._replace(parts=tuple(part._replace(thread=None) for part in row.parts))


class Ledger:
    def __init__(self, events: list[str]) -> None:
        self._events = events
        self._token = os.urandom(8)
        self._resets = 0
        self._accounts: dict[int, Account] = {}
        self._of_ended_threads: dict[str, Total] = {}
        self.replace_lock()

    def replace_lock(self) -> None:
        self._lock = threading.RLock()  # a signal handler may enter a region, or read

    def counters_of_this_thread(self) -> Counters | None:
        account = self._accounts.get(threading.get_native_id())
        return account.counters() if account else None

    def account_of(self, counters: Counters) -> Account:
        """The account of the calling thread, whose Counters that is."""
        tid = threading.get_native_id()
        with self._lock:
            if self.counters_of_this_thread() is not counters:
                self._settle_ended_threads()
                self._accounts[tid] = Account(counters, self._events)
            return self._accounts[tid]

    def totals(self) -> dict[str, Total]:
        with self._lock:
            return self._added_to_ended_threads(list(self._accounts.values()))

    def reset(self) -> None:
        with self._lock:
            self._resets += 1
            self._of_ended_threads = {}
            for account in list(self._accounts.values()):
                for meter in account.meters.copy().values():
                    meter.reset()

    def close(self) -> None:
        with self._lock:
            for account in list(self._accounts.values()):
                if counters := account.counters():
                    counters.close()

    def _settle_ended_threads(self) -> None:
        """This keeps the books of a program that starts a thread for each request from growing."""
        running = {tid: account for tid, account in self._accounts.items() if account.counters()}
        ended = [account for tid, account in self._accounts.items() if tid not in running]
        self._of_ended_threads, self._accounts = self._added_to_ended_threads(ended), running

    def _added_to_ended_threads(self, accounts: list[Account]) -> dict[str, Total]:
        totals = self._of_ended_threads.copy()
        for account in accounts:
            layout = Layout(account.rows, self._token, self._resets)
            for name, meter in account.meters.copy().items():
                calls, cells = meter.read()
                if not calls and not any(cells):  # it has not been entered since a reset
                    continue
                counts = Counts._of(layout, cells)
                if name in totals:
                    calls, counts = totals[name].calls + calls, totals[name].counts + counts
                totals[name] = Total(calls, counts)
        return totals
