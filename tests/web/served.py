"""A replica's HTTP server, seen from outside."""

import asyncio
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

TOKEN = "token-for-tests"


async def address_of(replica):
    await replica.logged("serving HTTP")
    return f"http://127.0.0.1:{replica.logs('serving HTTP')[0]['port']}"


async def get(url, **options):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=20) as client:
        return await client.get(url, **options)


async def answered(url, condition):
    """Waits for a response that meets the condition."""
    give_up = time.monotonic() + 30
    while not condition(response := await get(url)):
        assert time.monotonic() < give_up, response.text
        await asyncio.sleep(0.1)
    return response


def samples(response):
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def value(response, name, **labels):
    """The sum of the samples with these labels, or None if there are none."""
    found = [each.value for each in samples(response) if each.name == name and labels.items() <= each.labels.items()]
    return sum(found) if found else None
