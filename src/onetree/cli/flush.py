"""`onetree flush`."""

from contextlib import closing

from onetree.environment import load_tracing_settings
from onetree.errors import Problem
from onetree.export.destinations import destinations
from onetree.export.endpoint import Undelivered
from onetree.export.sender import Sender
from onetree.export.store import FILE_NAME, Store

_LOCK_SECONDS = 15  # A running sender holds the lock for one request.


def flush(adopt: bool) -> None:
    settings = load_tracing_settings()
    if not (settings.home / FILE_NAME).exists():
        return print("Nothing is waiting.")
    troubles = []
    senders = [Sender(destination) for destination in destinations(settings)]
    with closing(Store(settings.home)) as store:
        for sender in senders:
            for other in filter(
                sender.destination.shares_address_with, store.unsent_counts() if adopt else ()
            ):
                store.reassign(other, sender.destination.id)
            try:
                if not sender.drain(store, wait=_LOCK_SECONDS, hurry=True):
                    troubles.append(f"{sender.destination} is busy with another process's spans. Try again.")
            except Undelivered as error:
                troubles.append(str(error))
            if sender.rejected:
                troubles.append(f"{sender.destination} rejected {sender.rejected:,} spans for good.")
            if sender.sent:
                print(f"{sender.destination} took {sender.sent:,} spans.")
        waiting = store.unsent_counts()
    ours = sum(waiting.pop(sender.destination.id, 0) for sender in senders)
    if waiting:
        print(
            f"{sum(waiting.values()):,} spans wait for another address or project. "
            "Set its keys again, or, if those were wrong or have been replaced, pass --adopt."
        )
    if troubles:
        raise Problem(f"{' '.join(troubles)} {ours:,} spans still wait.")
    if not waiting and not any(sender.sent for sender in senders):
        print("Nothing is waiting.")
