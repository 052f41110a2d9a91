"""Reads each stream with one pooled client of its official SDK, and prints a digest of what it got and what it raised.

Usage: pooled.py sync|async ORIGIN API:NAME...
"""

import asyncio
import hashlib
import inspect
import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

import anthropic
import openai
from google import genai

PROMPT = "Write the whole numbers from 100 to 139."
MESSAGES = [{"role": "user", "content": PROMPT}]

Open = Callable[[dict[str, str]], Any]


def openers(origin: str, is_async: bool) -> dict[str, Open]:
    """For each API, what opens a stream with some extra headers."""
    gpt = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{origin}/v1", max_retries=0, timeout=20)
    claude = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=origin, max_retries=0, timeout=20)
    gemini = genai.Client(http_options={"base_url": origin, "retry_options": {"attempts": 1}})
    return {
        "openai-chat": lambda headers: gpt.chat.completions.create(
            model="m", messages=MESSAGES, stream=True, extra_headers=headers
        ),
        "openai-responses": lambda headers: gpt.responses.create(
            model="m", input=PROMPT, stream=True, extra_headers=headers
        ),
        "anthropic": lambda headers: claude.messages.create(
            model="m", messages=MESSAGES, max_tokens=99, stream=True, extra_headers=headers
        ),
        "gemini": lambda headers: (gemini.aio if is_async else gemini).models.generate_content_stream(
            model="m", contents=PROMPT, config={"http_options": {"headers": headers}}
        ),
    }


async def read(open_stream: Open, name: str) -> tuple[str, str | None]:
    digest = hashlib.sha256()

    def add(event: Any) -> None:
        # Gemini's events carry the response's headers, with its random ids.
        fields = {key: value for key, value in getattr(event, "__dict__", {}).items() if key != "sdk_http_response"}
        digest.update(repr(fields or event).encode())

    try:
        stream = open_stream({"x-case": name})
        if inspect.isawaitable(stream):
            async for event in await stream:
                add(event)
        else:
            for event in stream:
                add(event)
    except Exception as error:  # noqa: BLE001 - whatever it raises is the result
        return digest.hexdigest(), type(error).__name__
    return digest.hexdigest(), None


async def main() -> None:
    warnings.simplefilter("ignore")
    by_api = openers(sys.argv[2], sys.argv[1] == "async")
    cases = [case.split(":") for case in sys.argv[3:]]
    print(json.dumps({name: await read(by_api[api], name) for api, name in cases}))


if __name__ == "__main__":
    asyncio.run(main())
