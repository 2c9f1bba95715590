"""Why a site says no. Only the number travels, so a refusal can tell nothing about patients."""

from enum import IntEnum


class Code(IntEnum):
    MALFORMED = 100
    NOT_APPROVED = 101
    OUTSIDE_PLAN = 102
    OVER_BUDGET = 103
    REPLAYED = 104
    BAD_ROSTER = 105
    BELOW_QUORUM = 106
    FAILED = 107
    CHANGED = 108


_MEANINGS = {
    Code.MALFORMED: "the message is oversized, misshapen or not finite",
    Code.NOT_APPROVED: "the study is not approved in this form, or has ended",
    Code.OUTSIDE_PLAN: "the request is not in the approved plan",
    Code.OVER_BUDGET: "the request would exceed the privacy budget",
    Code.REPLAYED: "that round has been answered already",
    Code.BAD_ROSTER: "the request's sites do not match the approved roster",
    Code.BELOW_QUORUM: "the request names fewer sites than the quorum",
    Code.FAILED: "the site could not answer; its own log says why",
    Code.CHANGED: "the site's software has changed, and the study awaits a new approval",
}


class Refusal(Exception):
    def __init__(self, code: Code) -> None:
        super().__init__(_MEANINGS[code])
        self.code = code
