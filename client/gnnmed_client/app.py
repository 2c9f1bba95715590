"""The Flower ClientApp. It keeps nothing of its own: the door answers from the ledger."""

import logging
from collections.abc import Callable
from contextlib import suppress

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from pydantic import BaseModel

from gnnmed.link.codec import body_of, header_of, pack, refuse
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.protocol import Presence, Request, RollCall, Terms
from gnnmed_client.door import Door

log = logging.getLogger("gnnmed.site")

ACTIONS: dict[str, type[BaseModel]] = {"query.roll_call": RollCall, "query.release": Terms}
"""The only messages that a site understands, with their headers."""


def client_app(find_door: Callable[[Context], Door]) -> ClientApp:
    def only_codes_leave(message: Message, context: Context, handle: ClientAppCallable) -> Message:
        """Flower would send an exception's text, which could name a patient."""
        fault = None
        try:
            return handle(message, context)
        except Refusal as refusal:
            code = refusal.code
        except Exception as error:
            code, fault = Code.FAILED, error
        facts, news = _subject(message) | {"code": code.name, "why": str(Refusal(code))}, True
        with suppress(Exception):  # The refusal stands even if the disk is too full to log it.
            news = find_door(context).ledger.refused(**facts)
        if news:
            level = logging.ERROR if fault else logging.WARNING
            log.log(level, "Refused a request: %s.", fault or facts["why"], exc_info=fault)
        return refuse(message, code)

    app = ClientApp(mods=[only_codes_leave])

    @app.query("roll_call")
    def roll_call(message: Message, context: Context) -> Message:
        door = find_door(context)
        door.require_ready(header_of(message, RollCall).study)
        return Message(pack(Presence(site=door.site)), reply_to=message)

    @app.query("release")
    def release(message: Message, context: Context) -> Message:
        request = Request(header_of(message, Terms), body_of(message))
        return Message(pack(body=find_door(context).release(request)), reply_to=message)

    return app


def _subject(message: Message) -> dict[str, object]:
    """The study and the round that a message names, as far as it can be read."""
    try:
        header = header_of(message, ACTIONS[message.metadata.message_type])
    except Refusal:
        return {}
    return header.model_dump(include={"study", "round"})
