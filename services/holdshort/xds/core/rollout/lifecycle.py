"""The lifecycle of a route's rollout, as a table of transitions. The planner carries them out."""

from enum import Enum, auto


class Phase(Enum):
    NEW = auto()  # proxies are given nothing of it
    SERVING = auto()  # its newest revision is given to proxies
    HELD = auto()  # an older revision serves, while the newest waits
    NACKED = auto()  # Envoy rejected its revision, of which only the protected matches stay, closed
    # The same three for a route that has never been in effect. It only keeps its requests from
    # broader routes, and its waiting rules answer 503.
    PLACEHOLDER = auto()
    PLACEHOLDER_HELD = auto()
    PLACEHOLDER_NACKED = auto()

    @property
    def is_placeholder(self) -> bool:
        return self in (Phase.PLACEHOLDER, Phase.PLACEHOLDER_HELD, Phase.PLACEHOLDER_NACKED)

    @property
    def is_held(self) -> bool:
        return self in (Phase.HELD, Phase.PLACEHOLDER_HELD)

    @property
    def is_nacked(self) -> bool:
        return self in (Phase.NACKED, Phase.PLACEHOLDER_NACKED)


class Event(Enum):
    """What a reconcile finds, or what a proxy answers."""

    READY = auto()  # the newest revision waits for no bundle, binding or policy
    WAITING = auto()  # it waits, and no older revision can work in its place
    EDIT_WAITING = auto()  # it waits for something that the serving revision works without
    HOLD_UNSAFE = auto()  # the serving revision would leave public what the held one protects
    NACK = auto()
    SAME_OFFER = auto()  # a NACKed revision would be encoded as it was before
    DELETED = auto()


TRANSITIONS: dict[Phase, dict[Event, Phase]] = {
    Phase.NEW: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.PLACEHOLDER,
    },
    Phase.SERVING: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.SERVING,
        Event.EDIT_WAITING: Phase.HELD,
        Event.NACK: Phase.NACKED,
    },
    Phase.HELD: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.SERVING,
        Event.EDIT_WAITING: Phase.HELD,
        Event.HOLD_UNSAFE: Phase.SERVING,
        Event.NACK: Phase.NACKED,
    },
    Phase.NACKED: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.SERVING,
        Event.SAME_OFFER: Phase.NACKED,
        Event.NACK: Phase.NACKED,
    },
    Phase.PLACEHOLDER: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.PLACEHOLDER,
        Event.EDIT_WAITING: Phase.PLACEHOLDER_HELD,
        Event.NACK: Phase.PLACEHOLDER_NACKED,
    },
    Phase.PLACEHOLDER_HELD: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.PLACEHOLDER,
        Event.EDIT_WAITING: Phase.PLACEHOLDER_HELD,
        Event.HOLD_UNSAFE: Phase.SERVING,
        Event.NACK: Phase.PLACEHOLDER_NACKED,
    },
    Phase.PLACEHOLDER_NACKED: {
        Event.READY: Phase.SERVING,
        Event.WAITING: Phase.PLACEHOLDER,
        Event.SAME_OFFER: Phase.PLACEHOLDER_NACKED,
        Event.NACK: Phase.PLACEHOLDER_NACKED,
    },
}


def after(phase: Phase, event: Event) -> Phase:
    """Raises KeyError for an event that cannot happen in that phase."""
    return Phase.NEW if event is Event.DELETED else TRANSITIONS[phase][event]
