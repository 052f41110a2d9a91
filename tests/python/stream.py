"""Reads streams with the official OpenAI SDK, and prints when each token came, in milliseconds.

Usage: stream.py BASE_URL MODEL STREAMS [SECONDS_TO_KEEP_THE_CONNECTION]
"""

import asyncio
import json
import sys
import time

import openai


async def read(client: openai.AsyncOpenAI, model: str) -> list[float]:
    messages = [{"role": "user", "content": "hi"}]
    stream = await client.chat.completions.create(model=model, messages=messages, stream=True)
    return [time.monotonic() * 1e3 async for chunk in stream if chunk.choices and chunk.choices[0].delta.content]


async def main() -> None:
    client = openai.AsyncOpenAI(base_url=sys.argv[1], max_retries=0)
    print(json.dumps(await asyncio.gather(*(read(client, sys.argv[2]) for _ in range(int(sys.argv[3]))))))
    await asyncio.sleep(float(sys.argv[4]) if len(sys.argv) > 4 else 0)


if __name__ == "__main__":
    asyncio.run(main())
