"""The Flower ClientApp. It keeps nothing of its own: the door answers from the ledger."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from gnnmed.link.codec import body_of, header_of, pack, refuse
from gnnmed.link.codes import Code, Refusal
from gnnmed.link.protocol import Presence, Request, RollCall, Terms
from gnnmed_client.door import Door

log = logging.getLogger("gnnmed.site")


def client_app(find_door: Callable[[Context], Door]) -> ClientApp:
    app = ClientApp(mods=[_only_codes_leave])

    @app.query("roll_call")
    def roll_call(message: Message, context: Context) -> Message:
        door = find_door(context)
        door.ledger.require_open(header_of(message, RollCall).study)
        return Message(pack(Presence(site=door.site)), reply_to=message)

    @app.query("release")
    def release(message: Message, context: Context) -> Message:
        request = Request(header_of(message, Terms), body_of(message))
        return Message(pack(body=find_door(context).release(request)), reply_to=message)

    return app


def _only_codes_leave(message: Message, context: Context, handle: ClientAppCallable) -> Message:
    """Flower would send an exception's text, which could name a patient."""
    try:
        return handle(message, context)
    except Refusal as refusal:
        return refuse(message, refusal.code)
    except Exception:
        log.exception("A request failed.")
        return refuse(message, Code.FAILED)
