"""What each error of a model is taken to mean, and how long the next attempt waits."""

import json
import time
from email.utils import formatdate

import httpx2
import openai
import pytest

from outlast.integrations._common.model_errors import Fault, classify, retry_after
from outlast.integrations._common.models import MODEL_RETRY
from outlast.runtime.declaring.retry import wait_after
from outlast.state import failure

REQUEST = httpx2.Request("POST", "http://127.0.0.1/")


def error(status, message="No.", code=None, **headers):
    body = {"message": message, "code": code}
    if status is None:
        return openai.APIError(message, REQUEST, body=body)
    response = httpx2.Response(status, request=REQUEST, headers=headers)
    return openai.APIStatusError(json.dumps(body), response=response, body=body)


@pytest.mark.parametrize(
    ("raised", "fault"),
    [
        (error(429, "Rate limit reached: Limit 30000, Used 20000, Requested 15000."), "transient"),
        (error(None, "Something went wrong."), "transient"),
        (ExceptionGroup("", [error(401), error(503)]), "transient"),
        (error(None, code="context_length_exceeded"), "too_long"),
        (error(400, "The request exceeds the available context size."), "too_long"),
        (error(413), "too_long"),
        (error(422), "rejected"),
        (error(400, "Your credit balance is too low to access the API."), "out_of_credit"),
        (error(400, "You have reached your specified API usage limits."), "out_of_credit"),
        (error(None, code="insufficient_quota"), "out_of_credit"),
        (error(402), "out_of_credit"),
        (error(400, code="content_policy_violation"), "permanent"),
        (error(None, code="invalid_image"), "permanent"),
        (error(404), "permanent"),
        (KeyError("a bug"), "permanent"),
    ],
)
def test_an_error_means_the_same_when_it_is_raised_and_when_it_is_replayed(raised, fault):
    assert classify(raised) is Fault(fault)
    assert classify(failure.rebuild(failure.describe(raised))) is Fault(fault)


def test_retry_after_is_read_in_each_of_its_forms():
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)

    assert retry_after(error(429, **{"retry-after-ms": "1500", "retry-after": "2"})) == 1.5
    assert 3000 < retry_after(error(429, **{"retry-after": in_an_hour})) <= 3600
    assert retry_after(error(429, **{"retry-after": "soon"})) == 0


@pytest.mark.parametrize(
    ("header", "attempt", "least", "most"),
    [
        ("1", 1, 1, 1.25),
        ("1", 9, 60, 75),
        ("30", 1, 30, 37.5),
        ("inf", 1, 3600, 3660),
        ("nan", 1, 1, 1.25),
    ],
)
def test_the_wait_is_the_longer_of_header_and_backoff_and_differs_between_runs(
    header, attempt, least, most
):
    busy = error(429, **{"retry-after": header})

    waits = {wait_after(MODEL_RETRY, attempt, busy) for _ in range(10)}

    assert len(waits) > 1
    assert least <= min(waits) <= max(waits) <= most
