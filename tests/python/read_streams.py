"""Reads each stream with its official SDK, and prints which ones raised.

Usage: read_streams.py ORIGIN API:NAME...
"""

import json
import sys
from typing import Callable, Iterable

import anthropic
import openai
from google import genai

PROMPT = "Write the whole numbers from 100 to 139."
MESSAGES = [{"role": "user", "content": PROMPT}]


def readers(origin: str) -> dict[str, Callable[[dict[str, str]], Iterable[object]]]:
    gpt = openai.OpenAI(base_url=f"{origin}/v1", max_retries=0, timeout=20)
    claude = anthropic.Anthropic(base_url=origin, max_retries=0, timeout=20)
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
        "gemini": lambda headers: gemini.models.generate_content_stream(
            model="m", contents=PROMPT, config={"http_options": {"headers": headers}}
        ),
    }


def main() -> None:
    read = readers(sys.argv[1])
    raised: dict[str, str | None] = {}
    for case in sys.argv[2:]:
        api, name = case.split(":")
        try:
            list(read[api]({"x-case": name, "connection": "close"}))
            raised[name] = None
        except Exception as error:
            raised[name] = type(error).__name__
    print(json.dumps(raised))


if __name__ == "__main__":
    main()
