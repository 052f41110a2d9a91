"""Reads each stream with its official SDK, by plain iteration and with the streaming helper, and prints what raised.

Usage: read_streams.py ORIGIN API:NAME...
"""

import contextlib
import json
import sys
from collections.abc import Callable

import anthropic
import openai
from google import genai

PROMPT = "Write the whole numbers from 100 to 139."
MESSAGES = [{"role": "user", "content": PROMPT}]

Headers = dict[str, str]
Read = Callable[[Headers], object]


def readers(origin: str) -> dict[str, tuple[Read, Read]]:
    """For each API, a plain reader and one that uses the helper."""
    gpt = openai.OpenAI(base_url=f"{origin}/v1", max_retries=0, timeout=20)
    claude = anthropic.Anthropic(base_url=origin, max_retries=0, timeout=20)
    gemini = genai.Client(http_options={"base_url": origin, "retry_options": {"attempts": 1}})

    # A helper also raises to report a token limit or a content filter. That is no fault of the stream's form.
    def chat_helper(headers: Headers) -> None:
        with gpt.chat.completions.stream(model="m", messages=MESSAGES, extra_headers=headers) as stream:
            list(stream)
            with contextlib.suppress(openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
                stream.get_final_completion()

    def responses_helper(headers: Headers) -> None:
        with gpt.responses.stream(model="m", input=PROMPT, extra_headers=headers) as stream:
            if "response.incomplete" not in [event.type for event in stream]:
                stream.get_final_response()

    def anthropic_helper(headers: Headers) -> None:
        with claude.messages.stream(model="m", messages=MESSAGES, max_tokens=99, extra_headers=headers) as stream:
            stream.get_final_message()

    def gemini_helper(headers: Headers) -> None:
        chat = gemini.chats.create(model="m", config={"http_options": {"headers": headers}})
        list(chat.send_message_stream(PROMPT))

    return {
        "openai-chat": (
            lambda headers: list(
                gpt.chat.completions.create(model="m", messages=MESSAGES, stream=True, extra_headers=headers)
            ),
            chat_helper,
        ),
        "openai-responses": (
            lambda headers: list(gpt.responses.create(model="m", input=PROMPT, stream=True, extra_headers=headers)),
            responses_helper,
        ),
        "anthropic": (
            lambda headers: list(
                claude.messages.create(model="m", messages=MESSAGES, max_tokens=99, stream=True, extra_headers=headers)
            ),
            anthropic_helper,
        ),
        "gemini": (
            lambda headers: list(
                gemini.models.generate_content_stream(
                    model="m", contents=PROMPT, config={"http_options": {"headers": headers}}
                )
            ),
            gemini_helper,
        ),
    }


def raised(read: Read, name: str) -> str | None:
    try:
        read({"x-case": name, "connection": "close"})
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]
    return None


def main() -> None:
    read = readers(sys.argv[1])
    results: dict[str, dict[str, str | None]] = {}
    for case in sys.argv[2:]:
        api, name = case.split(":")
        plain, helper = read[api]
        results[name] = {"iteration": raised(plain, name), "helper": raised(helper, name)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
