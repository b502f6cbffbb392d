"""Every reach into TensorFlow's private Python: a session's callables.

`Session.run` checks and converts its arguments on each call, which takes longer than a small model does.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session


class SessionCallable:
    """A fixed set of feeds and fetches, optimised and ready to run on the given arrays."""

    def __init__(
        self,
        session: Any,
        feeds: dict[str, Any],
        fetches: Sequence[str],
        targets: Sequence[str],
        run_options: Any = None,
    ) -> None:
        options = config_pb2.CallableOptions(feed=list(feeds), fetch=fetches, target=targets, run_options=run_options)
        owner = session._make_callable_from_options(options)
        self._run = partial(
            pywrap_tf_session.TF_SessionRunCallable, session._session, owner._handle, tuple(feeds.values())
        )
        self.run = partial(self._run, None)
        """Returns the fetched arrays, with no Python frame on the way."""
        # The handle dies with its owner, and the session with it, so whoever holds `run` must hold that too.
        vars(self.run)["owner"] = owner

    def metadata(self) -> bytes:
        """Runs the graph once, and returns the serialised RunMetadata."""
        buffer = pywrap_tf_session.TF_NewBuffer()
        try:
            self._run(buffer)
            return bytes(pywrap_tf_session.TF_GetBuffer(buffer))
        finally:
            pywrap_tf_session.TF_DeleteBuffer(buffer)
