"""Watching the calls of an SDK's API, without changing what they take, give or raise."""

import functools
import threading
from typing import Any, Callable, Generator, Iterable, List, Optional

from .hook import note

Observation = Generator[None, Any, None]
"""It looks at a call's arguments, and yields once if it wants the result. After an exception it is not resumed."""


class _Thread(threading.local):
    is_inside = False
    """What an SDK calls for itself, such as the sessions that calibrate, is not the user's build."""


_thread = _Thread()
_converting: List[None] = []
"""Has an item while a converter is at work. Its own threads and forks run models too, which are not the user's."""


def is_converting() -> bool:
    return bool(_converting)


def watched(owner: Any, *names: str) -> Callable[[Callable[..., Optional[Observation]]], None]:
    """Has the decorated function observe those attributes of `owner` that this release has."""

    def attach(observe: Callable[..., Optional[Observation]]) -> None:
        for name in names:
            original = getattr(owner, name, None)
            if original and not hasattr(original, "_sdkdiff_watches"):
                setattr(owner, name, _wrapped(original, observe))

    return attach


def as_converter(owner: Any, names: Iterable[str]) -> None:
    """Call it before any of those attributes is watched."""

    def converting(original: Any) -> Any:
        @functools.wraps(original)
        def call(*arguments: Any, **keywords: Any) -> Any:
            _converting.append(None)
            try:
                return original(*arguments, **keywords)
            finally:
                _converting.pop()

        return call

    for name in names:
        setattr(owner, name, converting(getattr(owner, name)))


def _wrapped(original: Any, observe: Callable[..., Optional[Observation]]) -> Any:
    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _thread.is_inside:
            return original(*arguments, **keywords)
        _thread.is_inside, failure = True, None
        try:
            try:
                observation = observe(*arguments, **keywords)
                if observation is not None and next(observation, observation) is observation:
                    observation = None
            except Exception as error:
                observation, failure = None, repr(error)
            result = original(*arguments, **keywords)
            try:
                if observation is not None:
                    observation.send(result)
            except StopIteration:
                pass
            except Exception as error:
                failure = repr(error)
            if failure:
                note("a call of {} could not be recorded: {}".format(call.__name__, failure))
            return result
        finally:
            _thread.is_inside = False

    call._sdkdiff_watches = True  # type: ignore[attr-defined]
    return call
