// Holds a server's answers against its own OpenAPI document. sdk_test.cc gives it the jobs.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import path from "node:path";
import { test } from "node:test";

const Ajv = createRequire(path.join(process.argv[2], "package.json"))("ajv/dist/2020.js");
const { LAGGARD_SERVER: server, LAGGARD_TOKEN: token } = process.env;

const get = (route) => fetch(server + route, { headers: { Authorization: `Bearer ${token}` } });
const read = async (route) => (await get(`/api/v1/${route}`)).json();

// The document leaves room for later fields. Here a field that it lacks is an error.
const document = JSON.parse(await (await get("/api/v1/openapi.json")).text(), (_, value) =>
  value?.properties ? { ...value, additionalProperties: false } : value,
);
const ajv = new Ajv({ strict: false });
const { components } = document;
const { jobs } = await read("jobs");
const { offenders } = await read("offenders");

for (const [route, { get: operation }] of Object.entries(document.paths)) {
  const schema = operation?.responses[200].content["application/json"]?.schema;
  if (!schema) continue;
  test(route, async () => {
    const fits = ajv.compile({ ...schema, components });
    const isError = ajv.compile(components.schemas.ApiError);
    let answered = 0;
    for (const { key, hosts } of jobs) {
      const values = { key, id: 1, host: hosts.at(-1), uuid: offenders[0].gpu_uuid };
      const filled = route.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(values[name]));
      const reply = await get(route.endsWith("flame") ? `${filled}?finding=1` : filled);
      const check = reply.status === 404 ? isError : fits;
      assert.ok(check(await reply.json()), `${filled}: ${JSON.stringify(check.errors)}`);
      if (reply.ok) answered++;
    }
    assert.ok(answered > 0);
  });
}
