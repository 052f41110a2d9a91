// Reads each stream with one pooled client of Node's OpenAI SDK, and prints a digest of what it got and what it threw.
//
// Usage: node pooled.js ORIGIN API:NAME...

import { createHash } from "node:crypto";
import { argv, stdout } from "node:process";

import OpenAI from "openai";

const [origin, ...cases] = argv.slice(2);
const client = new OpenAI({ baseURL: `${origin}/v1`, maxRetries: 0, logLevel: "off" });
const prompt = "Write the whole numbers from 100 to 139.";

/**
 * @param {string} api
 * @param {string} name
 * @returns {Promise<[string, string | null]>}
 */
async function read(api, name) {
  const [digest, options] = [createHash("sha256"), { headers: { "x-case": name } }];
  try {
    const events =
      api === "openai-chat"
        ? await client.chat.completions.create({ model: "m", messages: [{ role: "user", content: prompt }], stream: true }, options)
        : await client.responses.create({ model: "m", input: prompt, stream: true }, options);
    for await (const event of events) digest.update(JSON.stringify(event));
  } catch (error) {
    return [digest.digest("hex"), error instanceof Error ? error.constructor.name : "other"];
  }
  return [digest.digest("hex"), null];
}

/** @type {Record<string, [string, string | null]>} */
const results = {};
for (const [api, name] of cases.map((text) => text.split(":"))) {
  if (api.startsWith("openai")) results[name] = await read(api, name);
}
stdout.write(JSON.stringify(results));
